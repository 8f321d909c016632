"""A trained model as one ONNX file, from an image's pixels to its objects."""
