"""A node's supervisor and the workers that run tasks under it."""
