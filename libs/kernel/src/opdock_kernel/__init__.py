"""The kernel language: a subset of Python that runs natively where its arrays are."""
