"""What tasks and clients share through the scheduler: locks, flags and values."""
