"""The CPU back end of opdock. It is found through its entry point, and has no public names."""
