"""Which ready task runs where, and in what order."""
