"""Running a model on a real toolchain, and rewriting what that gets wrong."""
