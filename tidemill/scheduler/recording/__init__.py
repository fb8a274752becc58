"""Keeping results in a run directory, and answering from it."""
