"""Running models: the child process, sample inputs, and ONNX models opened up."""
