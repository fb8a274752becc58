"""Clusters: a scheduler and the pools of jobs that bring it workers."""
