"""The DNN operators, written once for every vendor's library."""
