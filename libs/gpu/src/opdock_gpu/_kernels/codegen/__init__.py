"""Source text, in the dialect that NVRTC and hiprtc share."""
