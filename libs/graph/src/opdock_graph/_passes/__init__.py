"""Passes: pure functions from a graph to a graph, one to a module."""
