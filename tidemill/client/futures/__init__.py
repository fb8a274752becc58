"""Waiting for futures, and turning them into values."""
