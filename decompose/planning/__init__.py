"""Choosing the cheapest accurate lowering of a node, or saying why there is none."""
