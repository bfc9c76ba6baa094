"""Regular expressions as RE2 reads them, which is what ONNX asks for."""
