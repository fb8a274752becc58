"""Has a worker's loggers follow the user's levels, and sends their records to the user's.

It is no handler, since ``basicConfig`` does nothing beside one and other set-ups remove them all.
"""

import logging
import os
import sys
from collections.abc import Callable
from typing import Any

from tidemill.protocol.connections.control import Logged
from tidemill.runtime.patches import Patch
from tidemill.worker.task.context import get_worker
from tidemill.worker.task.setup.plugins import WorkerPlugin
from tidemill.worker.task.streams import Printed

_LONGEST_RECORD = 2**16
_FORMATTER = logging.Formatter()
_call_handlers = logging.Logger.callHandlers
_levels: dict[str, int] = {}
_forwarded: dict[str, tuple[int, str]] = {}  # For each logger, a level and a topic.
_pid = os.getpid()


def forward(levels: dict[str, int]) -> None:
    global _pid
    if not get_worker()._is_a_process:  # It has the user's own loggers.
        return
    for name, level in levels.items():
        logger = logging.getLogger(name)
        if logger.level in (logging.NOTSET, _levels.get(name)) or logger.level > level:
            logger.setLevel(level)  # Unless the worker has been told to log more.
    _levels.update(levels)
    _pid = os.getpid()
    divert(_send_to_user)


class ForwardLogger(WorkerPlugin):
    """Logs a logger's records as events, under the plugin's name."""

    def __init__(self, logger: str, level: int | str) -> None:
        self.name, self._logger = f"forward-logging-{logger or 'root'}", logger
        self._level = logging.Handler(level).level

    def setup(self, worker: Any) -> None:
        # Until a logger has been asked for, it is not among its children's parents.
        _forwarded[logging.getLogger(self._logger).name] = (self._level, self.name)
        forward({})

    def teardown(self, worker: Any) -> None:
        _forwarded.pop(self._logger or "root", None)


def divert(send: Callable[[logging.Logger, logging.LogRecord], bool]) -> None:
    """Offer each record to ``send``, which says whether it will be shown elsewhere."""

    def call_handlers(logger: logging.Logger, record: logging.LogRecord) -> None:
        if not send(logger, record):
            _call_handlers(logger, record)
            return
        for handler in handlers_of(logger):
            if record.levelno >= handler.level:
                handler.handle(record)

    Patch("logging:Logger.callHandlers").replace(call_handlers)


def handlers_of(logger: logging.Logger) -> list[logging.Handler]:
    """Without the one that ``logging.info`` adds by itself, which would show a record twice."""
    return [
        handler
        for each in _chain(logger)
        for handler in each.handlers
        if type(handler) is not logging.NullHandler
        and not (each is logging.root and _is_default(handler))
    ]


def flatten(record: logging.LogRecord) -> dict[str, Any]:
    """A record's fields, in a form that can be pickled."""
    plain = (str, int, float, bool, type(None))
    fields = {name: v if type(v) in plain else str(v) for name, v in vars(record).items()}
    trace = record.exc_info and _FORMATTER.formatException(record.exc_info)
    trace = trace or record.exc_text
    return {**fields, "msg": record.getMessage(), "args": None, "exc_info": None, "exc_text": trace}


def take_over(fields: dict[str, Any], has_handlers: bool, has_console: bool) -> bool:
    """Deal with a record from a sidecar, and say whether its console is not needed for that."""
    record = logging.makeLogRecord(fields)
    logger = logging.getLogger(record.name)
    if not has_handlers and (logger.hasHandlers() or not has_console):
        logger.callHandlers(record)
        return True
    return bool(_levels or _forwarded) and _send_to_user(logger, record)


def _chain(logger: logging.Logger) -> list[logging.Logger]:
    chain = [logger]
    while chain[-1].propagate and chain[-1].parent is not None:
        chain.append(chain[-1].parent)
    return chain


def _is_ours(record: logging.LogRecord) -> bool:
    """Logging an event may itself log something."""
    return record.name.partition(".")[0] in ("tidemill", "asyncio")


def _is_default(handler: Any) -> bool:
    is_on_stderr = type(handler) is logging.StreamHandler and handler.stream is sys.stderr
    return is_on_stderr and getattr(handler.formatter, "_fmt", None) == logging.BASIC_FORMAT


def _send_to_user(logger: logging.Logger, record: logging.LogRecord) -> bool:
    chain = _chain(logger)
    for level, topic in (_forwarded[each.name] for each in chain if each.name in _forwarded):
        if record.levelno >= level and os.getpid() == _pid and not _is_ours(record):
            get_worker().log_event(topic, flatten(record))
            return True
    names = [*(each.name for each in chain[:-1]), ""]
    wanted = next((_levels[name] for name in names if name in _levels), logging.WARNING)
    if chain[-1] is not logging.root or record.levelno < wanted:
        return False
    try:
        text = f"{_FORMATTER.format(record)[:_LONGEST_RECORD]}\n"
    except Exception:
        logging.Handler().handleError(record)
        return True
    if os.getpid() != _pid:  # A fork must not use its parent's connection.
        sys.stderr.write(text)
        return True
    Printed.lately = True
    origin = (record.name, record.levelno)
    get_worker()._tell_supervisor(Logged(origin, text.encode(errors="backslashreplace")))
    return True
