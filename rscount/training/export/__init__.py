"""From a trained network to the ONNX graphs of a model file."""
