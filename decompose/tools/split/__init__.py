"""Cutting a model into parts for the accelerator and parts for the CPU."""
