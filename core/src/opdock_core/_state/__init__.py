"""What is registered: kernels, bodies and plugins, in one immutable snapshot."""
