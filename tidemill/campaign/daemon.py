"""The process that runs a campaign. Its starter sends a request, and waits for one report."""

import asyncio
import contextlib
import dataclasses
import json
import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn, TextIO

from tidemill.campaign.folder import Folder
from tidemill.campaign.operation import Operator
from tidemill.campaign.settings import CampaignSettings
from tidemill.model import campaigns
from tidemill.runtime.fast_loop import run_on_fast_loop
from tidemill.scheduler.keeping.journal import Journal
from tidemill.scheduler.recording.run_directory import FolderInUse, RunDirectory

logger = logging.getLogger("tidemill.cluster")

_LOOK_SECONDS, _MISSES = 0.2, 5


def main() -> NoReturn:
    request = json.load(sys.stdin)
    if os.fork():  # So that no starter has to wait for it, or is left with a zombie.
        os._exit(0)
    starter = os.fdopen(os.dup(1), "w")
    with open(os.devnull, "r+") as nothing:
        os.dup2(nothing.fileno(), 0)
        os.dup2(nothing.fileno(), 1)
    try:
        run_on_fast_loop(_run(request, starter))
    except BaseException:
        logger.exception("The scheduler has failed")
        os._exit(1)
    os._exit(0)


async def _run(request: dict[str, Any], starter: TextIO) -> None:
    folder = Folder(request["folder"])
    directory, journal = RunDirectory(folder.path, is_campaign=True), Journal(folder.path)
    try:
        with _collecting_warnings() as remarks:
            operator = _prepare(folder, directory, journal, request, remarks)
            await operator.cluster
    except FolderInUse:
        _report(starter, {"is_in_use": True})
    except Exception as error:
        is_bad_input = isinstance(error, ValueError | TypeError | NotImplementedError)
        _report(starter, {"error": str(error), "is_bad_input": is_bad_input})
        if not isinstance(error, OSError | RuntimeError) and not is_bad_input:
            raise
    else:
        for remark in remarks:
            operator.cluster._scheduler._driver.record(None, remark, logging.WARNING)
        _report(starter, {"remarks": remarks})
        await _serve(operator, folder)
        journal.close()
    os._exit(0)  # Closing a cluster that has not started would cancel the jobs that it adopted.


def _prepare(
    folder: Folder,
    directory: RunDirectory,
    journal: Journal,
    request: dict[str, Any],
    remarks: list[str],
) -> Operator:
    if not folder.exists():
        _check_vacant(folder.path)
    directory.open()
    earlier = CampaignSettings.read(folder.path) if folder.exists() else CampaignSettings()
    if not (folder.exists() and os.path.isdir(earlier.directory)):
        earlier = dataclasses.replace(earlier, directory=os.getcwd())
    os.chdir(earlier.directory)
    sys.path.insert(0, earlier.directory)
    settings = earlier.updated(request["cluster"], request["options"])
    folder.path.chmod(0o700)
    operator = Operator(directory, settings)
    if request["only_to_stop"]:
        operator.must_stop.set()
    journal.open()
    remarks += operator.take_over(journal, earlier)
    settings.write(folder.path)
    folder.register()
    _log_to(folder.path / campaigns.SCHEDULER_LOG)
    return operator


def _check_vacant(path: Path) -> None:
    """A run directory may become a campaign's. Any other would be made private, and filled."""
    if path.exists() and not path.is_dir():
        raise ValueError(f"{path} is a file. Name a folder for the campaign.")
    if path.exists() and any(path.iterdir()) and not (path / "lock").exists():
        raise ValueError(f"{path} holds other files. Name a new or empty folder for the campaign.")


async def _serve(operator: Operator, folder: Folder) -> None:
    loop, scheduler = asyncio.get_running_loop(), operator.cluster._scheduler

    def leave() -> None:
        """As when the machine shuts down. The jobs stay, for the next scheduler."""
        logger.warning("The scheduler was signalled, and exits. Its jobs go on.")
        with contextlib.suppress(OSError):
            if scheduler._keeping is not None and not scheduler._driver.closing:
                scheduler._keeping.commit()
        os._exit(0)

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, leave)
    signal.signal(signal.SIGHUP, lambda *_: None)
    lost = asyncio.ensure_future(_until_gone(folder.path / "lock"))
    ends = map(asyncio.ensure_future, (operator.must_stop.wait(), scheduler.finished()))
    await asyncio.wait([lost, *ends], return_when=asyncio.FIRST_COMPLETED)
    if lost.done():
        logger.error("%s has been deleted or moved, so its jobs are cancelled.", folder)
        await operator.abandon()
        return
    lost.cancel()
    await operator.stop()
    logger.info("The campaign has stopped.")


async def _until_gone(path: Path) -> None:
    """Or until another file has its place. A file system that only fails to answer is awaited."""
    inode, misses = path.stat().st_ino, 0
    while misses < _MISSES:
        await asyncio.sleep(_LOOK_SECONDS)
        try:
            misses = 0 if path.stat().st_ino == inode else _MISSES
        except OSError as error:
            misses += isinstance(error, FileNotFoundError)


@contextlib.contextmanager
def _collecting_warnings() -> Iterator[list[str]]:
    remarks = list[str]()
    with warnings.catch_warnings(record=True) as caught:
        yield remarks
    remarks[:0] = [str(each.message) for each in caught]


def _log_to(path: Path) -> None:
    with open(path, "ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")


def _report(starter: TextIO, report: dict[str, Any]) -> None:
    with contextlib.suppress(OSError), starter:  # It may have been interrupted.
        json.dump(report, starter)


if __name__ == "__main__":
    main()
