"""Inference of dtypes, symbolic shapes and small integer values."""
