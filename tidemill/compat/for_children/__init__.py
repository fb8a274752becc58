"""This folder goes first on ``PYTHONPATH``, for child processes that never import Tidemill."""
