"""Learning a target from a real toolchain, and checking a model on one."""
