"""Finding the nodes that need a custom operator, and what each computes."""
