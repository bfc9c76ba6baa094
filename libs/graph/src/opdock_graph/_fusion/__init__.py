"""The fuser: from a region to loops over strided views, for a code generator."""
