"""The private files through which a user's clients and workers learn a cluster's secret."""

import asyncio
import contextlib
import json
import os
import socket
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path

from tidemill.model.errors import AuthenticationError
from tidemill.protocol.wire.address import split_address
from tidemill.protocol.wire.handshake import Credentials
from tidemill.runtime.scratch import restore_folder

_FORMAT = 1
_CHECK_SECONDS = 1.0


class ConnectionFiles:
    """A scheduler's entry in the user's folder, and the copies that were asked for."""

    def __init__(
        self,
        addresses: Sequence[str],
        credentials: Credentials,
        copies: Sequence[str | os.PathLike[str]],
    ) -> None:
        text = _text_of(addresses, credentials)
        self.paths: list[Path] = []
        self.remove = weakref.finalize(self, _remove, self.paths, os.getpid())
        self.paths.append(_register(f"{credentials.cluster_id.hex()}.json", text, _folders()))
        for copy in copies:
            try:
                self.paths.append(write_connection_file(copy, addresses, credentials))
            except OSError:
                self.remove()
                raise
        self._keep_written(text)

    def _keep_written(self, text: str) -> None:
        """Nobody could connect once a cleaner had removed them."""
        if self.remove.alive:
            for path in self.paths:
                with contextlib.suppress(OSError):
                    if path.exists():
                        continue
                    if path is self.paths[0]:
                        _register(path.name, text, [path.parent])
                    else:
                        restore_folder(str(path.parent))
                        _write_private(path, text)
            asyncio.get_running_loop().call_later(_CHECK_SECONDS, self._keep_written, text)


def _text_of(addresses: Sequence[str], credentials: Credentials) -> str:
    return json.dumps(
        {
            "format": _FORMAT,
            "address": addresses[0],
            "addresses": addresses,
            "tls": credentials.tls.hex(),
            "cluster_id": credentials.cluster_id.hex(),
            "secret": credentials.secret.hex(),
            "host": socket.gethostname(),
            "pid": os.getpid(),
        }
    )


def write_connection_file(
    path: str | os.PathLike[str], addresses: Sequence[str], credentials: Credentials
) -> Path:
    try:
        return _write_private(Path(path).expanduser().absolute(), _text_of(addresses, credentials))
    except OSError as error:
        raise OSError(
            error.errno,
            f"Cannot write the scheduler_file {os.fspath(path)}: {error.strerror}. "
            "Name a file in a folder that exists and that you can write.",
        ) from None


def read_connection_file(path: str | os.PathLike[str]) -> tuple[list[str], Credentials]:
    try:
        entry = json.loads(Path(path).expanduser().read_bytes())
        credentials = Credentials(*(bytes.fromhex(entry[key]) for key in Credentials._fields))
        return [str(address) for address in entry["addresses"]], credentials
    except (ValueError, KeyError, TypeError, RecursionError):
        raise ValueError(
            f"{os.fspath(path)} is not a Tidemill connection file. "
            "Use the one that 'tidemill scheduler --scheduler-file' writes."
        ) from None


def find_credentials(cluster_id: bytes) -> Credentials:
    for folder in filter(_is_private, _folders()):
        with contextlib.suppress(FileNotFoundError):
            return read_connection_file(folder / f"{cluster_id.hex()}.json")[1]
    raise AuthenticationError(
        f"Refused: this cluster's secret is not in {_folders()[0]}. Connect as the user who "
        "started the scheduler, or pass a copy of its connection file as scheduler_file."
    )


def find_tls_credentials(host: str, port: int) -> Credentials | None:
    """An encrypted listener cannot announce its cluster, so it is looked up by its address."""
    found = []
    for folder in filter(_is_private, _folders()):
        for path in folder.glob("*.json"):
            with contextlib.suppress(OSError, ValueError):
                addresses, credentials = read_connection_file(path)
                places = [split_address(address) for address in addresses]
                if any(each == port for _, each in places):
                    found.append(((host, port) in places, path.stat().st_mtime, credentials))
    best = max(found)[-1] if found else None
    return best if best and best.tls else None


def state_folder() -> Path:
    """In the home folder, because a cluster's nodes usually share it."""
    return Path(
        os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "tidemill"
    )


def _folders() -> list[Path]:
    fallback = Path(tempfile.gettempdir(), f"tidemill-connections-{os.getuid()}")
    return [state_folder() / "connections", fallback]


def _is_private(folder: Path) -> bool:
    try:
        status = folder.stat()
    except OSError:
        return False
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


def _register(name: str, text: str, folders: list[Path]) -> Path:
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if _is_private(folder):
                _sweep(folder)
                return _write_private(folder / name, text)
    raise PermissionError(
        f"Cannot keep the cluster's secret in {_folders()[0]}. "
        "Set XDG_STATE_HOME to a folder that only you can write."
    )


def _write_private(path: Path, text: str) -> Path:
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "w") as file:
            file.write(text)
        os.replace(draft, path)
    except OSError:
        os.unlink(draft)
        raise
    return path


def _sweep(folder: Path) -> None:
    """Remove the files of this machine's schedulers that were killed."""
    for path in folder.glob("*.json"):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            entry = json.loads(path.read_bytes())
            try:
                if entry["host"] == socket.gethostname():
                    os.kill(entry["pid"], 0)
            except ProcessLookupError:
                path.unlink()


def _remove(paths: list[Path], owner: int) -> None:
    if os.getpid() == owner:
        for path in paths:
            path.unlink(missing_ok=True)
