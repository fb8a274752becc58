"""A bash app as a Tidemill command, which can be stopped and given cores, devices and ranks."""

import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from parsl.app import errors
from parsl.data_provider.files import File

from tidemill.model.commands import Command, CommandFailed
from tidemill.model.errors import StagingError
from tidemill.model.keys import name_of
from tidemill.worker.programs.mpi.launch import PREFIX_VARIABLES
from tidemill.worker.programs.programs import run_command
from tidemill.worker.task.context import current


class _Setting(threading.local):
    # Of the running task. Parsl's wrappers pass on only the app's own arguments.
    folder: str
    runs_once: bool


setting = _Setting()


def run_bash_app(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> int:
    name = name_of(function)
    line = _line_of(function, name, args, kwargs)
    if setting.runs_once and not any(variable in line for variable in PREFIX_VARIABLES):
        line = f': "$PARSL_MPI_PREFIX"; {line}'  # A line that names it launches its own ranks.
    (stdout, adds_out), (stderr, adds_err) = (
        _stream(each, kwargs.get(each)) for each in ("stdout", "stderr")
    )
    cwd = setting.folder if os.path.isdir(setting.folder) else None
    command = Command(line, {}, {}, stdout, stderr, _mpi_variables(), cwd, (adds_out, adds_err))
    try:
        result = run_command(*command)
    except CommandFailed as error:
        raise errors.BashExitFailure(name, error.returncode) from error
    except StagingError as error:
        raise errors.BadStdStreamFile(str(error)) from error
    sys.stdout.write("" if stdout else result.stdout)
    sys.stderr.write("" if stderr else result.stderr)
    if missing := [file for file in kwargs.get("outputs") or () if not os.path.exists(file)]:
        raise errors.MissingOutputs(f"The app {name} succeeded without writing them.", missing)
    return result.returncode


def _line_of(function: Callable[..., Any], name: str, args: Any, kwargs: Any) -> str:
    """The types of these errors are those that Parsl's own executors give."""
    try:
        line = function(*args, **kwargs)
    except (AttributeError, IndexError) as error:
        kind = errors.AppBadFormatting if isinstance(error, IndexError) else errors.BashAppNoReturn
        raise kind(f"The app {name} raised {error!r} while making its command.") from error
    if not isinstance(line, str):
        raise ValueError(f"The bash app {name} returned {line!r}. Return its command as a string.")
    return line


def _stream(name: str, given: Any) -> tuple[str | None, bool]:
    """Where a stream goes, and whether it is appended."""
    match given:
        case None:
            return None, False
        case File():
            path, mode = given.filepath, "w"
        case str() | os.PathLike():
            path, mode = os.fsdecode(given), "a"
        case (str() | os.PathLike() as place, str(mode)) if mode.strip("bt+") in ("w", "a"):
            path = os.fsdecode(place)
        case _:
            raise errors.BadStdStreamFile(
                f"{name} cannot be {given!r}. Give a path, a File, (path, 'w') or (path, 'a')."
            )
    return os.path.join(setting.folder, path), "a" in mode


def _mpi_variables() -> dict[str, int]:
    grant = current.grant
    if grant is None or not grant.ranks:
        return {}
    return {
        "PARSL_NUM_RANKS": grant.ranks,
        "PARSL_NUM_NODES": len(grant.shares),
        "PARSL_RANKS_PER_NODE": max(share.ranks for share in grant.shares),
    }
