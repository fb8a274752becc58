"""Has a worker's loggers follow the user's levels, and sends their records to the user's."""

import logging
import os
import sys
from collections.abc import Callable

from tidemill.worker.context import get_worker
from tidemill.worker.streams import Printed

_LONGEST_RECORD = 2**16


class _Forwarder(logging.Handler):
    def __init__(self, tell_supervisor: Callable[..., None]) -> None:
        super().__init__()
        self._tell_supervisor = tell_supervisor
        self._pid = os.getpid()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = f"{self.format(record)[:_LONGEST_RECORD]}\n"
            if os.getpid() != self._pid:  # A fork must not use its parent's connection.
                sys.stderr.write(text)
                return
            Printed.lately = True
            origin = (record.name, record.levelno)
            self._tell_supervisor("logged", origin, text.encode(errors="backslashreplace"))
        except Exception:
            self.handleError(record)


def forward(levels: dict[str, int]) -> None:
    worker, root = get_worker(), logging.getLogger()
    if not worker._is_a_process:  # It has the user's own loggers.
        return
    if not any(isinstance(handler, _Forwarder) for handler in root.handlers):
        root.addHandler(_Forwarder(worker._tell_supervisor))
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)
