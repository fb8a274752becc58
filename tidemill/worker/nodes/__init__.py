"""The ways to start a supervisor: by a local cluster, by hand, or in this process."""
