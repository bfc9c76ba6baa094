"""Engine JIT on CUDA and HIP: from the loops of a fused region to kernels and their launches."""
