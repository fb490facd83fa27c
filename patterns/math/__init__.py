"""Arithmetic, comparisons, casts, reductions and products."""
