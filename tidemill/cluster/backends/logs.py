"""Where jobs' logs are kept, so that they can be read after their cluster has closed."""

import contextlib
import os
import shutil
import time
from pathlib import Path

_KEPT_SECONDS = 30 * 86400


def default_folder(run_folder: Path) -> Path:
    """Beside the run's own folder, which the nodes are known to share. The first job makes it."""
    return run_folder.parent / run_folder.name.replace("-run-", "-logs-", 1)


def forget_old(run_folder: Path) -> None:
    for folder in run_folder.parent.glob("tidemill-logs-*"):
        with contextlib.suppress(OSError):
            changed = max(each.stat().st_mtime for each in (folder, *folder.iterdir()))
            if folder.stat().st_uid == os.getuid() and time.time() - changed > _KEPT_SECONDS:
                shutil.rmtree(folder)


def tail(path: Path, limit: int = 2**16) -> str:
    with open(path, "rb") as log:
        log.seek(max(0, os.fstat(log.fileno()).st_size - limit))
        return log.read().decode(errors="replace")
