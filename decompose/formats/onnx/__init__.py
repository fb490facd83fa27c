"""ONNX: load, read, convert, write, save."""
