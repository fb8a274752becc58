"""A command as a task: its directory, its files, and its result."""

import contextlib
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

from tidemill.model.campaigns import earlier_log
from tidemill.model.commands import Command, CommandFailed, CommandResult, shown
from tidemill.model.errors import StagingError
from tidemill.model.files import is_url, without_credentials
from tidemill.protocol.storage.filesystem import remove
from tidemill.worker.programs import workspace
from tidemill.worker.programs.children import TAIL_BYTES, Ended, run_child
from tidemill.worker.shared.cells import NOT_RESTARTABLE, NOTICE, PEAK, SIGNAL
from tidemill.worker.task.context import current, get_worker
from tidemill.worker.task.execution import Evicted

if TYPE_CHECKING:
    from tidemill.worker.programs.staging.stager import Stager

Function = TypeVar("Function", bound=Callable[..., Any])

_CANNOT_RUN, _NOT_FOUND = 126, 127
_STREAMS = ("stdout", "stderr")


def launches_itself(function: Function) -> Function:
    """Mark a function that calls ``run_command``: it is called once, whatever its ranks."""
    function._launches_itself = True  # type: ignore[attr-defined]
    return function


# Journals name this function, so it must stay where it is.
@launches_itself
def run_command(*fields: Any, after: object = None) -> CommandResult:
    command, thread, started = Command(*fields), current.thread, time.time()
    directory, words = _prepare_directory(command), thread.slot.words
    thread.logs, words[PEAK] = [command.stdout, command.stderr], 0
    words[NOTICE] = int(command.notice * 1e9) if command.signal else NOT_RESTARTABLE
    words[SIGNAL] = command.signal or signal.SIGTERM
    try:
        if command.inputs or command.outputs or command.stdout or command.stderr:
            ended = _run_with_files(command, directory)
        else:
            ended = _run(command, directory, None, None)
    except Evicted:
        if command.cwd is None and not command.home:
            remove(directory)
        raise
    except StagingError as error:
        if command.keep_failed and os.path.exists(directory):
            raise StagingError(f"{error} {_keep(command, directory)}".strip()) from None
        raise
    finally:
        words[SIGNAL] = 0
    stdout, stderr = ended.stdout.decode(errors="replace"), ended.stderr.decode(errors="replace")
    if ended.returncode:
        remark = f"It ran in {directory} on {socket.gethostname()}. {_keep(command, directory)}"
        raise CommandFailed(shown(command.line), ended.returncode, stdout, stderr, remark.strip())
    if command.cwd is None:
        remove(directory)
    logs = {name: _log_path(log) for name, log in zip(_STREAMS, thread.logs, strict=True) if log}
    where = (socket.gethostname(), workspace.job_id(), current.label[1])
    usage = (started, time.time(), words[PEAK] or None)
    return CommandResult(0, stdout, stderr, dict(command.outputs), *where, *usage, logs)


def _log_path(log: str) -> str:
    return log if is_url(log) else os.path.join(get_worker()._campaign, log)


def _prepare_directory(command: Command) -> str:
    if command.home:
        return workspace.lasting_directory(get_worker(), command.home)
    if command.cwd is None:
        return workspace.new_directory(get_worker(), current.grant)
    if not os.path.isdir(command.cwd):
        raise StagingError(f"The cwd {command.cwd} is not a folder on {socket.gethostname()}.")
    return command.cwd


def _new_stager() -> "contextlib.closing[Stager]":
    from tidemill.worker.programs.staging.stager import Stager  # It imports much.

    return contextlib.closing(Stager(get_worker()))


def _keep(command: Command, directory: str) -> str:
    """Copy a failed command's directory to where it outlasts the job, and say so."""
    if not command.keep_failed:
        return ""
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(4).hex()}"
    place = f"{command.keep_failed.rstrip('/')}/{name}"
    try:
        with _new_stager() as stager:
            stager.publish({"directory": (directory, place)})
    except StagingError as error:
        return f"Its directory could not be kept. {error}"
    return f"A copy of its directory is in {without_credentials(place)}."


def _run_with_files(command: Command, directory: str) -> Ended:
    outputs = {name: (os.path.join(directory, name), to) for name, to in command.outputs.items()}
    with _new_stager() as stager:
        try:
            if command.own_outputs and stager.shares(command.own_outputs):
                remove(command.own_outputs)  # Those of an earlier run.
            stager.check(outputs)
            _stage_inputs(stager, command, directory)
        except BaseException:
            if command.cwd is None and not command.home:  # It holds only copies so far.
                remove(directory)
            raise
        for path, _ in outputs.values():
            os.makedirs(os.path.dirname(path), exist_ok=True)
        with contextlib.ExitStack() as logs:
            stdout = logs.enter_context(_log(stager, command, 0))
            is_one = command.stderr == command.stdout
            stderr = stdout if is_one else logs.enter_context(_log(stager, command, 1))
            stager.close()  # The scheduler may be another by the time that this has run.
            code, *tails = _run(command, directory, stdout, stderr)
            ended = Ended(
                code, *(_tail(f) if f else t for f, t in zip((stdout, stderr), tails, strict=True))
            )
        if not ended.returncode:
            stager.publish(outputs)
    return ended


def _stage_inputs(stager: "Stager", command: Command, directory: str) -> None:
    """A command that resumes may have changed its inputs, and must find them as it left them."""
    resumes = bool(command.home) or (command.signal and current.label[1] > 1)
    for name, source in command.inputs.items():
        path = os.path.join(directory, name)
        if not (resumes and os.path.exists(path)):
            stager.fetch(name, source, path)


@contextlib.contextmanager
def _log(stager: "Stager", command: Command, stream: int) -> Iterator[BinaryIO | None]:
    """Written in place if this node can, so that it can be followed; else sent when it is whole."""
    name, destination = _STREAMS[stream], (command.stdout, command.stderr)[stream]
    if destination is None:
        yield None
        return
    attempt = current.label[1]
    append = command.appends[stream] or (attempt > 1 and bool(command.signal))
    if attempt > 1 and not append:
        stager.move_aside(destination, earlier_log(destination, attempt - 1))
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
            stager.check({name: (path, destination)})
        try:
            yield file
        except Evicted:
            if not is_shared:
                with contextlib.suppress(StagingError):
                    stager.send_log(name, path, destination, append)
            raise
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
        current.thread.exit_status = code
        problem = f"{error.filename or argv[0]}: {error.strerror}"  # It may be the launcher.
        if code == _NOT_FOUND and "/" in argv[0] and os.path.isfile(Path(directory, argv[0])):
            problem += ". Check the interpreter in its first line, and for Windows line ends."
        raise CommandFailed(shown(line), code, "", problem) from None


def _word(value: Any) -> str:
    if isinstance(value, (str, bytes, os.PathLike)):
        return os.fsdecode(value)
    if isinstance(value, (int, float)) or hasattr(value, "__float__"):
        return str(value)
    raise TypeError(f"A command's words and variables are text, paths or numbers, not {value!r}.")
