"""Fuse a region into loops over strided memory, whatever the device. See `compiling`."""
