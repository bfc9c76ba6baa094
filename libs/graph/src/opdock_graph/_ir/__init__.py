"""The graph's data structure, its names and its limits."""
