"""Operator schemas, with the dtypes, specs and attributes that they are made of."""
