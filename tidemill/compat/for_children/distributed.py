"""Importing this installs the stand-in, whose module then takes its place."""

import importlib
import os
import sys

try:
    importlib.import_module("tidemill.compat").install()
except ImportError:  # This is another Python, which has inherited the path but lacks Tidemill.
    sys.path.remove(os.path.dirname(__file__))
sys.modules.pop(__name__, None)
importlib.import_module(__name__)
