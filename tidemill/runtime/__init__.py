"""Event loops, background tasks and other process-wide plumbing."""
