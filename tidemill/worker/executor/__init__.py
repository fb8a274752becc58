"""Runs in a worker's process, beside the user's tasks."""
