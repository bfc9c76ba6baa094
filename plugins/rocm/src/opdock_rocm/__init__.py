"""The AMD back end of opdock. Its entry point finds it, and it has no public names."""
