"""File formats: each reads its models into the neutral graph and writes the result back."""
