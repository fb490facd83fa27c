"""Repairs of the user's own arithmetic, for devices that compute in float16."""
