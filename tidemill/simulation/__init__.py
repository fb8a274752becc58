"""The real scheduler state on a virtual clock, with simulated workers."""
