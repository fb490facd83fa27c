"""Frozen TensorFlow graphs. Nothing here imports TensorFlow."""
