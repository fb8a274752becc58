"""What a client does with the events that the scheduler passes on."""

import inspect
import logging
import pickle
import sys
import warnings
from collections.abc import Callable
from typing import Any

from tidemill.protocol.events import PRINT, WARN, unpack_event
from tidemill.runtime.background import Background

logger = logging.getLogger("tidemill.client")


class Subscriptions:
    def __init__(self, background: Background) -> None:
        self._background = background
        self.handlers: dict[str, Callable[[tuple[float, Any]], Any]] = {PRINT: _print, WARN: _warn}

    def deliver(self, topic: str, time: float, packed: bytes) -> None:
        try:
            if handler := self.handlers.get(topic):
                result = handler((time, unpack_event(packed)))
                if inspect.iscoroutine(result):
                    self._background.spawn(result)
        except Exception:
            logger.exception("Error in the handler of the topic %r", topic)


def _print(event: tuple[float, Any]) -> None:
    if not isinstance(message := event[1], dict):
        print(message)
        return
    file = sys.stderr if message.get("file") == 2 else sys.stdout
    print(*message["args"], sep=message.get("sep"), end=message.get("end"), file=file)


def _warn(event: tuple[float, Any]) -> None:
    message, category = event[1], None
    if isinstance(message, dict):
        category = pickle.loads(message["category"]) if "category" in message else None
        message = pickle.loads(message["message"])
    warnings.warn(message, category, stacklevel=1)
