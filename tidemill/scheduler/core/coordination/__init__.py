"""What clients and tasks share through the scheduler. No I/O and no clock."""
