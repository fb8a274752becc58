"""Clusters whose jobs come from a batch system."""
