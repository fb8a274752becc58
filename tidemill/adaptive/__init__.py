"""The scaling policy (no I/O) and the periodic controller that applies it."""
