"""Draws the pictures in docs/."""
