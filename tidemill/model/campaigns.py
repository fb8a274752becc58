"""The places in a campaign's folder, and the states of its tasks.

docs/reference/run-directory.md has the format.
"""

import contextlib
import os
from collections.abc import Iterable
from typing import Final

SETTINGS: Final = "campaign.json"
JOURNAL: Final = "journal.sqlite"
SCHEDULER_LOG: Final = "scheduler.log"
JOBS: Final = "jobs"
CONNECTION_FILE: Final = f"{JOBS}/scheduler.json"
JOB_LOGS: Final = "logs/jobs"
RECEIPTS: Final = "receipts"
STORE: Final = "store"
SNAPSHOTS: Final = "modules"

WAITING: Final = "waiting"
RUNNING: Final = "running"
FINISHED: Final = "finished"
FAILED: Final = "failed"
CANCELLED: Final = "cancelled"
STATES: Final = (WAITING, RUNNING, FINISHED, FAILED, CANCELLED)
UNFINISHED: Final = (WAITING, RUNNING)
# An attempt may also end in these ways. Its task then runs again.
STOPPED: Final = "stopped"
LOST: Final = "lost"

BARRIER: Final = "after"  # The name of the tasks by which many wait for many others.

_OF_FUTURES = {"pending": UNFINISHED, "error": (FAILED,)}
_TASKS_IN_A_FOLDER = 1000


def names_a_folder(target: object) -> bool:
    """Rather than a scheduler's address, which may be a bare host name."""
    if not isinstance(target, str):
        return isinstance(target, os.PathLike)
    has_slash = os.sep in target.rstrip(os.sep) and "://" not in target
    return has_slash or os.path.exists(os.path.join(os.path.expanduser(target), SETTINGS))


def states_named(given: str | Iterable[str] | None) -> list[str]:
    """A future's words for them will do as well."""
    states = list[str]()
    for word in [given] if isinstance(given, str) else given or ():
        if word not in (*STATES, *_OF_FUTURES):
            raise ValueError(f"A task has no state {word!r}. Give one of: {', '.join(STATES)}.")
        states += _OF_FUTURES.get(word, [word])
    return states


def log_name(task: int, attempt: int, stream: int) -> str:
    """``stream`` is 0 for stdout and 1 for stderr."""
    return f"logs/{task // _TASKS_IN_A_FOLDER}/{task}.{attempt}.{('out', 'err')[stream]}"


def earlier_log(path: str, attempt: int) -> str:
    """Where a log that the user has placed is moved to, when its command runs again."""
    return f"{path}.attempt-{attempt}"


def make_log_folder(log: str) -> None:
    """But not the campaign's own, if that has been deleted or moved."""
    for folder in (os.path.dirname(os.path.dirname(log)), os.path.dirname(log)):
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder)
