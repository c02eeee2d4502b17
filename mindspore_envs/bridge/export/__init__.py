"""Networks as ONNX or MindIR files: for workers to run, and for users to deploy."""
