"""Runs in a node's supervising process, which runs no user code."""
