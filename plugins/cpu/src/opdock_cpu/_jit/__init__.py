"""Engine JIT: generated vector code and threads."""
