"""Helpers that several patterns share. It declares no pattern."""
