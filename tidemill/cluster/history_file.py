"""The file in which runs of one project on one site leave their measurements for the next.

docs/reference/scaling.md describes it. Users have such files, so only add fields.
"""

import contextlib
import fcntl
import json
import logging
import os
import re
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_hexdigest

from tidemill.adaptive.history import History, KindHistory, PoolHistory
from tidemill.config.exhaustion import refusing_excess
from tidemill.config.text import UnreadableFile, read_text
from tidemill.protocol.wire.connection_file import state_folder
from tidemill.runtime.drafts import replace_text

logger = logging.getLogger("tidemill.cluster")

_FORMAT = 1
_MOST_FILES = 200
_LARGEST_FILE = 2**22
_LARGEST_NUMBER = 1e15
_LOCK_SECONDS, _LOOK_SECONDS = 2.0, 0.005
_MARKS_OF_A_PROJECT = (".git", "pyproject.toml")


class HistoryFile:
    """History only saves time and money, so no fault of this file may stop a run."""

    def __init__(self, system: str) -> None:
        # A site's login nodes differ only in their numbers.
        self._site = f"{system} on {re.sub(r'[0-9]+', '', socket.gethostname())}"
        self._project = _project()
        name = xxh3_64_hexdigest(os.fsencode(f"{self._site}\0{self._project}"))
        self.path = state_folder() / "history" / f"{name}.json"
        self._has_warned = False

    def read(self) -> History:
        try:
            return _read(self.path) if os.path.lexists(self.path) else History()
        except (UnreadableFile, ValueError) as error:
            self._warn(f"{error} Earlier runs are forgotten, and this one will replace the file.")
            return History()

    def add(self, news: History) -> None:
        """What other runs have written meanwhile stays."""
        if not (news.kinds or news.pools):
            return
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with _locked(self.path.parent / "lock"):
                is_new, history = not self.path.exists(), self.read().updated(news)
                document = {
                    "format": _FORMAT,
                    "project": self._project,
                    "site": self._site,
                    "kinds": {name: each._asdict() for name, each in history.kinds.items()},
                    "pools": {name: each._asdict() for name, each in history.pools.items()},
                }
                replace_text(self.path, json.dumps(document))
                if is_new:
                    _forget_oldest(self.path.parent)
        except OSError as error:
            self._warn(
                f"This run's timings cannot be kept in {self.path.parent}: {error}. Set "
                "XDG_STATE_HOME to a folder that you can write, or adaptive.history to false."
            )

    def _warn(self, text: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.warning(text)


def _project() -> str:
    """The working folder, or the top of the repository that it is in."""
    try:
        folder = Path.cwd()
    except OSError:  # It has been deleted.
        return ""
    # Some people keep their whole home folder in git.
    below_home = (each for each in (folder, *folder.parents) if each != Path.home())
    tops = (e for e in below_home if any(os.path.exists(e / m) for m in _MARKS_OF_A_PROJECT))
    return str(next(tops, folder))


@refusing_excess(UnreadableFile)
def _read(path: Path) -> History:
    text = read_text(path, _LARGEST_FILE)
    try:
        document = json.loads(text)
        kinds = {
            name: KindHistory(
                *_numbers(each, "seconds", "deviation", "peak_memory"), each["version"]
            )
            for name, each in document["kinds"].items()
        }
        pools = {
            name: PoolHistory(*_numbers(each, "wait", "launch", "busy_seconds"))
            for name, each in document["pools"].items()
        }
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError):
        raise UnreadableFile(f"{path} is damaged.") from None
    return History(kinds, pools)


def _numbers(entry: Any, *names: str) -> tuple[float, float, float]:
    first, second, third = numbers = [float(entry[name]) for name in names]
    if not all(0 <= each < _LARGEST_NUMBER for each in numbers):
        raise ValueError(numbers)
    return first, second, third


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Without the lock, one of two runs that end together may lose its news, but no more."""
    with open(path, "ab") as file:
        deadline = time.monotonic() + _LOCK_SECONDS
        while time.monotonic() < deadline:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                time.sleep(_LOOK_SECONDS)
            except OSError:  # The file system has no locks.
                break
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # A child that was forked meanwhile would keep it.
                fcntl.flock(file, fcntl.LOCK_UN)


def _forget_oldest(folder: Path) -> None:
    paths = sorted(folder.glob("*.json*"), key=lambda path: path.lstat().st_mtime)
    for path in paths[:-_MOST_FILES]:
        path.unlink(missing_ok=True)
