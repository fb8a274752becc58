"""Plain values shared by every other part. No I/O."""
