"""Quantising a rewritten model: observe it on samples, choose types and codes, and emit them."""
