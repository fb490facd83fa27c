"""Judging a result as the device computes it: simulated, quantised, or on a real toolchain."""
