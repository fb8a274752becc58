"""Parsl's files on a worker: used in place if the node shares their folder, and else copied."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import Any

from parsl.data_provider.files import File

from tidemill.model.files import last_name
from tidemill.protocol.storage.filesystem import remove
from tidemill.worker.programs import workspace
from tidemill.worker.task.context import current, get_worker

_STREAMS = ("stdout", "stderr")


def staged(
    args: Any, kwargs: dict[str, Any], folder: str, is_bash: bool
) -> contextlib.AbstractContextManager[None]:
    """Looks where Parsl does: among the arguments, and in ``inputs`` and ``outputs``."""
    named = (value for name, value in kwargs.items() if name not in _STREAMS)
    inputs = _files([*args, *named, *_listed(kwargs.get("inputs"))])
    streams = () if is_bash else map(kwargs.get, _STREAMS)  # A command sends its own.
    outputs = _files([*_listed(kwargs.get("outputs")), *streams])
    return _staging(inputs, outputs, folder) if inputs or outputs else contextlib.nullcontext()


def _listed(value: Any) -> Iterable[Any]:
    return value if isinstance(value, (list, tuple)) else ()


def _files(values: list[Any]) -> list[File]:
    """Parsl's own staging has given a path to each URL that the app is to use."""
    return [f for f in values if isinstance(f, File) and (f.scheme == "file" or f.local_path)]


@contextlib.contextmanager
def _staging(inputs: list[File], outputs: list[File], folder: str) -> Iterator[None]:
    from tidemill.worker.programs.staging.stager import (
        Stager,  # It imports much that others do not need.
    )

    homes = {file: os.path.abspath(os.path.join(folder, file)) for file in (*inputs, *outputs)}
    with contextlib.ExitStack() as stack:
        stager = stack.enter_context(contextlib.closing(Stager(get_worker())))
        apart = [home for home in dict.fromkeys(homes.values()) if not stager.shares(home)]
        copies = _make_room(apart, stack)
        for home in copies.keys() & map(homes.get, inputs):
            stager.fetch(last_name(home), home, copies[home])
        for file, home in homes.items():
            # The app may return the file, which must then not name a copy that has gone.
            stack.callback(setattr, file, "local_path", file.local_path)
            file.local_path = copies.get(home, home)
        for file in outputs:
            os.makedirs(os.path.dirname(file), exist_ok=True)
        yield
        written = copies.keys() & map(homes.get, outputs)
        stager.publish(
            {home: (copies[home], home) for home in written if os.path.exists(copies[home])}
        )


def _make_room(homes: list[str], stack: contextlib.ExitStack) -> dict[str, str]:
    """Files of one folder stay side by side, as a program may expect of data and its index."""
    if not homes:
        return {}
    directory = workspace.new_directory(get_worker(), current.grant)
    stack.callback(remove, directory)
    copies = {home: os.path.join(directory, home.lstrip("/")) for home in homes}
    for copy in copies.values():
        os.makedirs(os.path.dirname(copy), exist_ok=True)
    return copies
