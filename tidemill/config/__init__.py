"""Layered configuration. See docs/configuration.md."""

from tidemill.config.overrides import Override as set
from tidemill.config.settings import get

__all__ = ["get", "set"]
