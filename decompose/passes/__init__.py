"""Changing the neutral graph until it fits: pin, prepare, lower, tidy."""
