"""Tidemill against itself: many tasks, many workers, and balance."""
