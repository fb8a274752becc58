"""Everything that a scheduler knows and decides. No I/O and no clock."""
