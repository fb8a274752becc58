"""Inputs that a node has fetched, shared by all its workers."""

import contextlib
import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator

from tidemill.protocol.storage.filesystem import remove
from tidemill.worker.programs.workspace import is_out_of_space, writing_in

_LEAST_FREE = 0.1


@contextlib.contextmanager
def cached(folder: str, identity: object, fetch: Callable[[str], None]) -> Iterator[str]:
    """The path of a copy, which stays while the block runs. Only the first to ask fetches it."""
    os.makedirs(folder, exist_ok=True)
    path = os.path.join(folder, hashlib.sha256(ascii(identity).encode()).hexdigest()[:32])
    with open(f"{path}.lock", "ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH)
        except OSError:  # Lustre may be mounted without locks. No copy can then be safely dropped.
            has_locks = False
        else:
            has_locks = True
        if not has_locks:
            _fetch_beside_others(path, fetch)
        elif not os.path.exists(path):
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not os.path.exists(path):
                _make_room(folder)
                _fetch_whole(path, f"{path}.part", fetch)
        os.utime(lock.fileno())
        try:
            yield path
        except OSError as error:
            # A copy that cannot be used would only keep the disk full.
            if has_locks and is_out_of_space(error):
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove(path)
            raise


def _fetch_beside_others(path: str, fetch: Callable[[str], None]) -> None:
    """Several may fetch it at once, each to a draft of its own, and any whole copy will do."""
    try:
        if not os.path.exists(path):
            _fetch_whole(path, f"{path}.{os.urandom(6).hex()}.part", fetch)
    except OSError:
        if not os.path.exists(path):
            raise


def _fetch_whole(path: str, draft: str, fetch: Callable[[str], None]) -> None:
    try:
        remove(draft)
        with writing_in(os.path.dirname(path)):
            fetch(draft)
        os.rename(draft, path)
    finally:
        remove(draft)


def _make_room(folder: str) -> None:
    """While the disk is nearly full, drop the copies that were used longest ago."""
    if not _is_short_of_room(folder):
        return
    locks = [each for each in os.scandir(folder) if each.name.endswith(".lock")]
    for each in sorted(locks, key=lambda each: each.stat().st_mtime):
        with open(each.path, "ab") as lock, contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            remove(each.path.removesuffix(".lock"))
        if not _is_short_of_room(folder):
            return


def _is_short_of_room(folder: str) -> bool:
    usage = shutil.disk_usage(folder)
    return usage.free < _LEAST_FREE * usage.total
