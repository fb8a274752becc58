"""Tidemill with other libraries. Each module imports its library, and nothing else does."""
