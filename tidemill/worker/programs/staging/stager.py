"""One task's copying. A path means the scheduler's machine, where the user's program runs."""

import contextlib
import functools
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tidemill.model.commands import CommandResult
from tidemill.model.errors import StagingError
from tidemill.model.files import File, is_url, location_of, without_credentials
from tidemill.protocol.failures import summarize
from tidemill.protocol.storage.filesystem import (
    FileEntry,
    FileSystem,
    LocalFiles,
    RemoteFiles,
    SchedulerGone,
    copy_tree,
    remove,
)
from tidemill.protocol.wire.blocking import BlockingChannel
from tidemill.worker.programs.staging import urls
from tidemill.worker.programs.staging.cache import cached
from tidemill.worker.programs.workspace import writing_in
from tidemill.worker.task.context import WorkerContext, get_worker
from tidemill.worker.task.execution import Evicted

_CONNECT_SECONDS = 60.0
_RETRY_SECONDS = 0.5


class Stager:
    def __init__(self, worker: WorkerContext) -> None:
        self._worker = worker
        self._here = LocalFiles()
        self._remote: FileSystem | None = None
        self._cache = os.path.join(worker.local_directory, "_inputs")

    def close(self) -> None:
        """It can be used again."""
        self._here.close()
        if self._remote is not None:
            self._remote.close()
            self._remote = None

    def fetch(self, name: str, source: Any, path: str) -> None:
        """Put a copy of its own at ``path``, so that the task may change it."""
        if isinstance(source, bytes):
            with _explained(f"write the input {name!r}"):
                self._write_whole(path, [source], 0o666)
            return
        is_here = isinstance(source, File) and source._copy is not None
        location = os.fspath(source) if is_here else _locate(name, source)
        with _explained(f"fetch the input {name!r} from {urls.without_secrets(location)}"):
            if is_url(location):
                with cached(
                    self._cache, location, functools.partial(urls.download, location)
                ) as copy:
                    self._copy(copy, path)
            elif is_here or self._worker._is_at_home:
                self._copy(location, path)
            else:
                self._fetch_from_home(location, path)

    def check(self, outputs: Mapping[str, tuple[str, str]]) -> None:
        """Find out now what would keep ``publish`` from working, and not after hours of work."""
        for name, (path, destination) in outputs.items():
            with _explained(_publishing(name, destination)):
                if is_url(destination):
                    urls.check(destination)
                    continue
                system = self._here if self.shares(destination) else self._home()
                if system is self._here and os.path.realpath(path) == os.path.realpath(destination):
                    continue
                draft = system.draft_for(destination, None)
                if os.path.basename(draft).startswith(".tidemill-"):  # Else it is a device.
                    system.write(draft, [], 0o600)
        self.close()

    def move_aside(self, log: str, to: str) -> None:
        """If it is there."""
        if self.shares(log):
            if os.path.isfile(log):
                with _explained(f"keep the earlier log as {to}"):
                    os.replace(log, to)
            return
        copy = os.path.join(self._worker.local_directory, f"log-{os.urandom(8).hex()}")
        try:
            if is_url(log):
                urls.download(log, copy)
            else:
                copy_tree(self._home(), log, self._home().listing(log), self._here, copy)
            self.publish({"log": (copy, to)})
        except Exception:  # It was never sent, or this place cannot be read.
            self.close()
        finally:
            remove(copy)

    def publish(self, outputs: Mapping[str, tuple[str, str]]) -> None:
        """Each has its path here and its destination. No path appears until all are copied."""
        if missing := [name for name, (path, _) in outputs.items() if not os.path.exists(path)]:
            names = ", ".join(repr(urls.without_secrets(name)) for name in missing)
            raise StagingError(f"The task did not write its output {names}.")
        drafts = []
        for name, (path, destination) in outputs.items():
            doing = _publishing(name, destination)
            with _explained(doing):
                if is_url(destination):
                    urls.upload(path, destination)
                    continue
                system = self._here if self.shares(destination) else self._home()
                if system is not self._here or not _is_same(path, destination):
                    draft = system.draft_for(destination, os.path.isdir(path))
                    copy_tree(self._here, path, self._here.listing(path), system, draft)
                    drafts.append((doing, system, draft))
        for doing, system, draft in drafts:
            with _explained(doing):
                system.commit(draft)

    def send_log(self, name: str, path: str, destination: str, append: bool) -> None:
        if is_url(destination) or not append:
            self.publish({name: (path, destination)})
        else:
            with _explained(f"append {name} to {destination}"):
                self._home().write(destination, self._here.read(path), 0o666, append=True)

    def shares(self, destination: str) -> bool:
        """Whether this node and the scheduler mean the same folder by the destination's."""
        if self._worker._is_at_home or is_url(destination):
            return not is_url(destination)
        folder, known = os.path.dirname(destination.rstrip("/")), self._worker._shared_folders
        if folder not in known:
            probe = os.path.join(folder, f".tidemill-{os.urandom(8).hex()}")
            with _explained(f"make the folder {folder}"):
                self._home().make_folder(folder)
            known[folder] = False
            with contextlib.suppress(OSError), open(probe, "xb"):
                try:
                    known[folder] = bool(self._home().listing(probe))
                finally:
                    os.unlink(probe)
        return known[folder]

    def _fetch_from_home(self, location: str, path: str) -> None:
        entries = self._home().listing(location)
        try:
            is_shared = _fingerprint(self._here.listing(location)) == _fingerprint(entries)
        except OSError:
            is_shared = False
        if is_shared:
            self._copy(location, path)
            return
        fetch = functools.partial(copy_tree, self._home(), location, entries, self._here)
        with cached(self._cache, (location, entries), fetch) as copy:
            self._copy(copy, path)

    def _copy(self, source: str, path: str) -> None:
        if _is_same(source, path):
            return
        entries = self._here.listing(source)
        if os.path.islink(path):  # Writing through it could reach outside the directory.
            os.unlink(path)
        is_new = not os.path.exists(path)
        try:
            for entry in entries:
                if entry.is_folder:
                    self._here.make_folder(entry.below(path))
                else:
                    chunks = self._here.read(entry.below(source))
                    self._write_whole(entry.below(path), chunks, entry.mode)
        except BaseException:
            if is_new:
                remove(path)
            raise

    def _write_whole(self, path: str, chunks: Iterable[bytes], mode: int) -> None:
        """A failure leaves no part of the file, and spares one that was there."""
        folder = os.path.dirname(path)
        draft = os.path.join(folder, f".tidemill-{os.urandom(8).hex()}")
        try:
            with writing_in(folder):
                self._here.write(draft, chunks, mode)
                os.replace(draft, path)
        except BaseException:
            remove(draft)
            raise

    def _home(self) -> FileSystem:
        if self._remote is None:
            self._remote = RemoteFiles(self._connect())
        return self._remote

    def _connect(self) -> BlockingChannel:
        """A campaign's scheduler may come back."""
        worker = self._worker
        deadline = time.monotonic() + worker._scheduler_wait
        while True:
            try:
                return BlockingChannel.connect(
                    worker._scheduler_address, worker._credentials, _CONNECT_SECONDS
                )
            except OSError as error:
                if time.monotonic() > deadline:
                    raise SchedulerGone(f"The scheduler cannot be reached: {error}") from None
            time.sleep(_RETRY_SECONDS)


def _publishing(name: str, destination: str) -> str:
    """A function's output is named by its place."""
    what, where = urls.without_secrets(name), urls.without_secrets(destination)
    return f"publish the output {what!r} to {where}"


def _locate(name: str, source: Any) -> str:
    """Where an input is, given a place or the result of another task."""
    wanted = name
    if isinstance(source, CommandResult) and len(source.outputs) == 1:
        (wanted,) = source.outputs
    if isinstance(source, CommandResult):
        if wanted not in source.outputs:
            raise StagingError(
                f"The input {name!r} comes from a task that has no output {wanted!r}. "
                f"Its outputs are {sorted(source.outputs)}; choose one with future.outputs[name]."
            )
        return source.outputs[wanted]
    try:
        return location_of(source)
    except ValueError:
        raise StagingError(
            f"The input {name!r} is a {type(source).__name__}, not a path, a URL, bytes or a "
            "command's result."
        ) from None


def _fingerprint(entries: list[FileEntry]) -> list[tuple[str, int, int]]:
    return [(each.name, each.size, each.changed) for each in entries]


def _is_same(one: str, other: str) -> bool:
    return os.path.exists(one) and os.path.exists(other) and os.path.samefile(one, other)


@contextlib.contextmanager
def _explained(doing: str) -> Iterator[None]:
    try:
        yield
    except StagingError:
        raise
    except Exception as error:
        if isinstance(error, SchedulerGone) and get_worker()._campaign:
            raise Evicted from None  # That is no fault of the task's, so it runs again.
        if callable(close := getattr(error, "close", None)):  # An HTTP error is also a response.
            close()
        cause = " ".join(map(without_credentials, summarize(error).split(" ")))
        raise StagingError(f"Could not {doing}: {cause}") from None
