"""The scheduler's side of each connection, which turns messages into events on its state."""
