"""A large, non-causal speaker encoder from an ONNX file, which runs at checkpoints."""
