"""The scheduler's state as plain values and sentences. No I/O."""
