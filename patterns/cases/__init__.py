"""Generators of test cases that several patterns, or the prober, share."""
