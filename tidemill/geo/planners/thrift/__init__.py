"""Tidemill's own planner."""
