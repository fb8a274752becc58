"""The scaling policy. No I/O and no clock."""
