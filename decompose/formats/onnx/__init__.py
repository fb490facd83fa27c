"""ONNX: load, read, spell, write, save."""
