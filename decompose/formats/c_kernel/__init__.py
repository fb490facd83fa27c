"""Writing a graph of primitives as C++, for the reference kernel of a custom operator."""
