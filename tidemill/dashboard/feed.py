"""What the dashboard is handed, and how often it asks."""

import time
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

_LEAST_SECONDS = 0.2
# However many browsers ask, composing a page takes a hundredth of the scheduler's time at most.
_REST_PER_WORK = 100


class Feed(NamedTuple):
    status: Callable[[], dict[str, Any]]
    page: Callable[[str], dict[str, Any]]
    find: Callable[[str], dict[str, Any]]  # The tasks whose keys hold a text.
    everything: Callable[[], dict[str, Any] | None]
    page_names: Collection[str]


class Frames:
    """The pages as JSON, shared by all browsers."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._latest: dict[str, tuple[float, bytes]] = {}

    def of(self, name: str) -> bytes:
        until, frame = self._latest.get(name, (0.0, b""))
        if time.monotonic() >= until:
            began = time.thread_time()
            frame = to_json({"page": name, **self._feed.page(name)}).encode()
            rest = max(_LEAST_SECONDS, _REST_PER_WORK * (time.thread_time() - began))
            self._latest[name] = (time.monotonic() + rest, frame)
        return frame


def to_json(value: object) -> str:
    import json  # Not at start-up.

    return json.dumps(value, separators=(",", ":"), allow_nan=False)
