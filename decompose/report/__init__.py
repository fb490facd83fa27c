"""One Report, and its views as text, JSON and HTML."""
