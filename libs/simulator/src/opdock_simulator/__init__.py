"""Run opdock's CUDA and HIP code on a machine that has no GPU."""

from opdock_simulator._simulation import simulated

__all__ = ["simulated"]
