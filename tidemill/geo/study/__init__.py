"""The experiment: its grid, its runs on a cluster, tuning, and the report."""
