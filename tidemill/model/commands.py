"""A program to run as a task, and what came of it."""

import shlex
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tidemill.model.errors import StagingError
from tidemill.model.files import File, arrive, without_credentials

_SHOWN_CHARACTERS = 300
_SHOWN_OF_STDERR = 2000


class Command(NamedTuple):
    """Journals hold these, by position, so only add fields."""

    line: str | Sequence[Any]  # A string is for bash.
    inputs: Mapping[str, Any] = {}
    outputs: Mapping[str, str] = {}
    stdout: str | None = None
    stderr: str | None = None
    env: Mapping[str, Any] = {}
    cwd: str | None = None
    appends: tuple[bool, bool] = (False, False)  # To stdout and stderr, rather than replacing them.
    keep_failed: str | None = None
    own_outputs: str = ""  # The folder for those that were given no destination.
    signal: int = 0  # Given for a restartable command.
    notice: float = 0.0
    home: str = ""  # The name of the directory that all its attempts share, if they do.


@dataclass(frozen=True)
class CommandResult:
    """The result of a command that ``client.shell`` ran with success.

    Parameters
    ----------
    returncode
        The exit status. It is 0, since any other raises ``CommandFailed``.
    stdout
        The last 8 KiB of the standard output, as text. To keep all of it, give ``stdout=`` to
        ``shell``.
    stderr
        The last 8 KiB of the standard error, as text.
    outputs
        The path or URL at which each output was published, by its name.
    host
        The name of the machine that it ran on.
    job
        The batch system's id of the job that it ran in, or None.
    attempt
        Which run of the command this was, from 1.
    started, ended
        When it did so, as ``time.time()`` tells.
    peak_memory
        The most bytes that its processes on that machine were seen to use. It is None for a
        command that was too small and brief to be measured.
    logs
        The path or URL of the whole ``"stdout"`` and ``"stderr"``, for each that has one.

    Examples
    --------
    >>> result = client.shell("echo 42 > answer; printf done", outputs=["answer"]).result()
    >>> result.returncode, result.stdout
    (0, 'done')
    >>> from pathlib import Path
    >>> Path(result.outputs["answer"]).read_text().strip()
    '42'
    """

    returncode: int
    stdout: str
    stderr: str
    outputs: dict[str, str] = field(default_factory=dict)
    host: str = field(default="", compare=False)
    job: str | None = field(default=None, compare=False)
    attempt: int = field(default=1, compare=False)
    started: float = field(default=0.0, compare=False)
    ended: float = field(default=0.0, compare=False)
    peak_memory: int | None = field(default=None, compare=False)
    logs: dict[str, str] = field(default_factory=dict, compare=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"logs": {}, **state})  # An earlier release may have pickled it.

    def __repr__(self) -> str:
        outputs = {name: without_credentials(place) for name, place in self.outputs.items()}
        return (
            f"CommandResult(returncode={self.returncode}, stdout={self.stdout!r}, "
            f"stderr={self.stderr!r}, outputs={outputs})"
        )


class Output(NamedTuple):
    """One file of another task, as an argument. In a worker it turns into a ``File``."""

    source: Any
    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _as_file, tuple(self)


def _as_file(result: Any, name: str) -> File:
    outputs = result.outputs if isinstance(result, CommandResult) else {}
    if name not in outputs:
        raise StagingError(f"The task has no output {name!r}. Its outputs are {sorted(outputs)}.")
    return arrive(outputs[name], False, None)


class CommandFailed(Exception):
    """A command ended with an exit status other than 0.

    A function that runs on MPI ranks also raises this if one of its ranks exits or crashes. The
    first four parameters are attributes too.

    Parameters
    ----------
    command
        The command as text, shortened if it is long.
    returncode
        The exit status. It is 127 if the program was not found. If a signal killed the program,
        it is minus the signal's number.
    stdout
        The last 8 KiB of the standard output, as text.
    stderr
        The last 8 KiB of the standard error, as text. The message quotes the end of it.
    remark
        A further sentence for the message, such as where the task's directory has been kept.

    Examples
    --------
    >>> error = client.shell("printf 'no input' >&2; exit 3").exception()
    >>> error.returncode, error.stderr
    (3, 'no input')
    """

    def __init__(
        self, command: str, returncode: int, stdout: str = "", stderr: str = "", remark: str = ""
    ) -> None:
        super().__init__(command, returncode, stdout, stderr, remark)
        self.command, self.returncode, self.stdout, self.stderr = (
            command,
            returncode,
            stdout,
            stderr,
        )
        self._remark = remark

    def __str__(self) -> str:
        end = self.stderr[-_SHOWN_OF_STDERR:].strip()
        parts = [f"The command {self.command!r} {describe_exit(self.returncode)}.", self._remark]
        return " ".join(filter(None, parts)) + (f"\nThe end of its stderr:\n{end}" if end else "")


def shown(line: str | Sequence[Any]) -> str:
    text = line if isinstance(line, str) else shlex.join(map(str, line))
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    try:
        return f"was killed by {signal.Signals(-code).name}"
    except ValueError:
        return f"was killed by signal {-code}"
