"""The connections that feed the scheduler's state and carry its decisions out."""
