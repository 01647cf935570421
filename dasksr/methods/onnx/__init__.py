"""A user's own network, run by ONNX Runtime."""
