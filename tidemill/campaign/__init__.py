"""Clusters that run detached, with their state in one folder."""
