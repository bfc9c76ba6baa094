"""Find the places where a model spells an operator out, and give them to its kernel."""
