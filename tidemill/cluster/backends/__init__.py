"""What starts, lists and ends jobs."""
