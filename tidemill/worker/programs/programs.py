"""A command as a task: its directory, its files, and its result."""

import contextlib
import os
import socket
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

from tidemill.model.commands import Command, CommandFailed, CommandResult, shown
from tidemill.model.errors import StagingError
from tidemill.protocol.storage.filesystem import remove
from tidemill.worker.programs import workspace
from tidemill.worker.programs.children import TAIL_BYTES, Ended, run_child
from tidemill.worker.task.context import current, get_worker
from tidemill.worker.task.execution import Evicted

if TYPE_CHECKING:
    from tidemill.worker.programs.staging.stager import Stager

Function = TypeVar("Function", bound=Callable[..., Any])

_CANNOT_RUN, _NOT_FOUND = 126, 127


def launches_itself(function: Function) -> Function:
    """Mark a function that calls ``run_command``: it is called once, whatever its ranks."""
    function._launches_itself = True  # type: ignore[attr-defined]
    return function


@launches_itself
def run_command(*fields: Any, after: object = None) -> CommandResult:
    command = Command(*fields)
    directory = _prepare_directory(command)
    try:
        if command.inputs or command.outputs or command.stdout or command.stderr:
            ended = _run_with_files(command, directory)
        else:
            ended = _run(command, directory, None, None)
    except Evicted:
        if command.cwd is None:
            remove(directory)
        raise
    stdout, stderr = ended.stdout.decode(errors="replace"), ended.stderr.decode(errors="replace")
    if ended.returncode:
        remark = f"It ran in {directory} on {socket.gethostname()}."
        raise CommandFailed(shown(command.line), ended.returncode, stdout, stderr, remark)
    if command.cwd is None:
        remove(directory)
    return CommandResult(0, stdout, stderr, dict(command.outputs))


def _prepare_directory(command: Command) -> str:
    if command.cwd is None:
        return workspace.new_directory(get_worker(), current.grant)
    if not os.path.isdir(command.cwd):
        raise StagingError(f"The cwd {command.cwd} is not a folder on {socket.gethostname()}.")
    return command.cwd


def _run_with_files(command: Command, directory: str) -> Ended:
    from tidemill.worker.programs.staging.stager import (
        Stager,  # It imports much that others do not need.
    )

    with contextlib.closing(Stager(get_worker())) as stager:
        try:
            for name, source in command.inputs.items():
                stager.fetch(name, source, os.path.join(directory, name))
        except BaseException:
            if command.cwd is None:  # Nothing has run there, so it holds only copies.
                remove(directory)
            raise
        outputs = {
            name: (os.path.join(directory, name), to) for name, to in command.outputs.items()
        }
        for path, _ in outputs.values():
            os.makedirs(os.path.dirname(path), exist_ok=True)
        with contextlib.ExitStack() as logs:
            stdout = logs.enter_context(_log(stager, "stdout", command.stdout, command.appends[0]))
            stderr = stdout
            if command.stderr != command.stdout:
                stderr = logs.enter_context(
                    _log(stager, "stderr", command.stderr, command.appends[1])
                )
            code, *tails = _run(command, directory, stdout, stderr)
            ended = Ended(
                code, *(_tail(f) if f else t for f, t in zip((stdout, stderr), tails, strict=True))
            )
        if not ended.returncode:
            stager.publish(outputs)
    return ended


@contextlib.contextmanager
def _log(
    stager: "Stager", name: str, destination: str | None, append: bool
) -> Iterator[BinaryIO | None]:
    """Written in place if this node can, so that it can be followed; else sent when it is whole."""
    if destination is None:
        yield None
        return
    is_shared = stager.shares(destination)
    path = (
        destination if is_shared else f"{get_worker().local_directory}/{name}-{os.urandom(8).hex()}"
    )
    with contextlib.ExitStack() as stack:
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            file = stack.enter_context(open(path, "a+b" if append else "w+b", buffering=0))
        except OSError as error:
            raise StagingError(f"Could not open {name}: {error}") from None
        if not is_shared:
            stack.callback(remove, path)
        yield file
        if not is_shared:
            stager.send_log(name, path, destination, append)


def _tail(file: BinaryIO) -> bytes:
    size = os.fstat(file.fileno()).st_size
    return os.pread(file.fileno(), TAIL_BYTES, max(0, size - TAIL_BYTES)) if size else b""


def _run(
    command: Command, directory: str, stdout: BinaryIO | None, stderr: BinaryIO | None
) -> Ended:
    grant, line = current.grant, command.line
    # The last word is what bash calls itself in its messages.
    argv = [workspace.bash(), "-c", line, "bash"] if isinstance(line, str) else [*map(_word, line)]
    own = {name: _word(value) for name, value in command.env.items()}
    extra = {**workspace.environment_of(grant), **current.slot.marker, **own}
    is_inherited = all(os.environ.get(name) == value for name, value in extra.items())
    env = None if is_inherited else {**os.environ, **extra}
    try:
        if grant is None or not (grant.ranks or grant.cores > 1):
            return run_child(argv, directory, env, stdout, stderr)
        from tidemill.worker.programs.mpi import launch

        return launch.run(grant, line, argv, directory, env or dict(os.environ), stdout, stderr)
    except OSError as error:
        if workspace.is_out_of_space(error):
            raise
        code = _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
        problem = f"{error.filename or argv[0]}: {error.strerror}"  # It may be the launcher.
        raise CommandFailed(shown(line), code, "", problem) from None


def _word(value: Any) -> str:
    if isinstance(value, (str, bytes, os.PathLike)):
        return os.fsdecode(value)
    if isinstance(value, (int, float)) or hasattr(value, "__float__"):
        return str(value)
    raise TypeError(f"A command's words and variables are text, paths or numbers, not {value!r}.")
