"""The main programs of a worker and of a sidecar, and the slots that run tasks in them."""
