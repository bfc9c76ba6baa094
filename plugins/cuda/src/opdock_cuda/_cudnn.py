"""The binding of the DNN library."""

LIBRARY = None
