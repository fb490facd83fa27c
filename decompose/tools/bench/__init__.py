"""Timing a model, and each replaced operator, against what the rewrite made of it."""
