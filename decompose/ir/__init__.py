"""Format-neutral graphs, in which every operator has its newest ONNX meaning."""
