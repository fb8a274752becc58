"""Measurements of Tidemill, one folder for each kind. ``python -m benchmarks`` runs ``race``."""
