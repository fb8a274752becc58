"""Getting a task's files to its node, and its outputs to their destinations."""
