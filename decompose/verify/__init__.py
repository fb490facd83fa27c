"""The equivalence check: hostile inputs, comparison, and finding the first bad node."""
