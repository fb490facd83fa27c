"""One Report, and its views as text and JSON."""
