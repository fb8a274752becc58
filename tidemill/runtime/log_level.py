"""A cluster's ``silence_logs``: the level of Tidemill's loggers while the cluster lives."""

import logging
from typing import Any

_logger = logging.getLogger("tidemill")


class LogLevel:
    def __init__(self, silence_logs: Any) -> None:
        level = logging.ERROR if silence_logs is True else silence_logs
        if isinstance(level, str):
            level = logging.getLevelNamesMapping().get(level.upper(), level)
        if level and not isinstance(level, int):
            raise ValueError(f"silence_logs must be a logging level or False, not {level!r}.")
        # Warnings and above are what Python shows anyway.
        self._level: int = 0 if not level or level == logging.WARNING else level
        self._handler = logging.StreamHandler()
        self._before: int | None = None

    def apply(self) -> None:
        if self._level:
            self._before = _logger.level
            _logger.setLevel(self._level)
            if not _logger.hasHandlers():
                _logger.addHandler(self._handler)

    def restore(self) -> None:
        if self._before is not None:
            _logger.setLevel(self._before)
            _logger.removeHandler(self._handler)
