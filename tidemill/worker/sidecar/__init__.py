"""The processes in which a worker runs tasks that need an environment or a fate of their own."""
