"""The planners that the study compares."""
