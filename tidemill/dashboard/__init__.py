"""The HTTP view of a scheduler. It is handed snapshots and knows no scheduler."""
