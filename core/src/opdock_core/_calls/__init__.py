"""One call: its arguments, its target, its dispatch and its running."""
