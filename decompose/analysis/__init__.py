"""What follows from a graph without changing it: types, values, ranges and axes."""
