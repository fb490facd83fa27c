"""Operators outside the default domain: Microsoft's, and those for classical machine learning."""
