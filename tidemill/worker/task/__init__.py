"""What surrounds a task's code, in a worker or a sidecar: its context, streams and signals."""
