"""Rewrite a model into the operators that a toolchain accepts, and check the result."""
