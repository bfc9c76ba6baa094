"""Plans and their tasks: what runs when a model does."""
