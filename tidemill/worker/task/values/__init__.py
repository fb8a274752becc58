"""How a task's inputs become objects, and which objects a worker keeps."""
