"""Workloads that exercise a cluster: recorded workflows, and empty tasks."""
