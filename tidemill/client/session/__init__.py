"""A client's connection to its scheduler."""
