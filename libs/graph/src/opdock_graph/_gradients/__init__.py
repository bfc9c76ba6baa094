"""Reverse-mode differentiation of recorded nodes, for the operator Gradient and for torch."""
