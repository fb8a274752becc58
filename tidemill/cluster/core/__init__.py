"""The provisioner and what it owns. No I/O and no clock."""
