"""Measurements of Tidemill, one folder for each kind. ``python -m benchmarks`` runs ``race``."""

import os

# Every trial is a first run, and none sways the history of whoever runs it.
os.environ["TIDEMILL_ADAPTIVE__HISTORY"] = "false"
