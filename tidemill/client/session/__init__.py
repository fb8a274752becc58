"""A client's conversation with its scheduler, and the state of each key that it holds."""
