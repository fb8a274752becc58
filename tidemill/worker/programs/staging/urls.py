"""Copying from and to URLs: HTTP by the standard library, and the rest by fsspec."""

import contextlib
import os
import shutil

from tidemill.model.extras import require
from tidemill.model.files import without_credentials
from tidemill.protocol.storage.filesystem import CHUNK_BYTES
from tidemill.worker.programs.staging import web


def download(url: str, path: str) -> None:
    if not _is_http(url):
        system, remote = _fsspec(url)
        system.get(remote, path, recursive=system.isdir(remote))
        return
    with web.ask("GET", url) as answer, open(path, "wb") as file:
        shutil.copyfileobj(answer, file, CHUNK_BYTES)
        promised = answer.headers.get("Content-Length", "")
        if promised.isdigit() and file.tell() != int(promised):
            raise OSError(f"the server sent {file.tell():,} of {int(promised):,} bytes")


def upload(path: str, url: str) -> None:
    if not _is_http(url):
        system, remote = _fsspec(url)
        draft = f"{remote}.tidemill-{os.urandom(8).hex()}"
        system.makedirs(remote.rpartition("/")[0], exist_ok=True)
        try:
            system.put(path, draft, recursive=os.path.isdir(path))
            system.mv(draft, remote, recursive=os.path.isdir(path))
        except Exception:
            with contextlib.suppress(Exception):  # The first error is the one to tell.
                system.rm(draft, recursive=True)
            raise
        return
    with open(path, "rb") as file:
        headers = {
            "Content-Length": str(os.path.getsize(path)),
            "Content-Type": "application/octet-stream",
        }
        web.ask("PUT", url, file, headers).close()


def check(url: str) -> None:
    """Raises if nothing here can write to such a URL."""
    if not _is_http(url):
        _fsspec(url)


def without_secrets(location: str) -> str:
    return without_credentials(location).partition("?")[0] if "://" in location else location


def _is_http(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def _fsspec(url: str):  # type: ignore[no-untyped-def]  # fsspec has no types.
    return require("fsspec.core", "fsspec", "Such a URL").url_to_fs(url)
