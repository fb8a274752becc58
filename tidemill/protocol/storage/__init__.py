"""Large values as files, and moving files between machines."""
