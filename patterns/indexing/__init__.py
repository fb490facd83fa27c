"""Moving, picking and ordering elements."""
