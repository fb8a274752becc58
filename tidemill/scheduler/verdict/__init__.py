"""Where a run's time went, and what would make it shorter. No I/O and no clock."""
