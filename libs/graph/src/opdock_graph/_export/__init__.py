"""Prepare a graph to leave: prune it, type its boundary, and save it as ONNX."""
