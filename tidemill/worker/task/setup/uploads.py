"""Reading a file for ``client.upload_file``, and putting it in place in a worker."""

import contextlib
import importlib
import importlib.util
import os
import pkgutil
import re
import sys
import tempfile
from pathlib import Path

from tidemill.protocol.pickling import dumps
from tidemill.worker.task.context import get_worker
from tidemill.worker.task.setup.calls import make_call, prepares_process

ARCHIVES = (".zip", ".egg", ".whl", ".pyz")
_LARGEST_UPLOAD = 256 * 2**20


def read_upload(filename: str | os.PathLike[str], load: bool) -> tuple[str, bytes]:
    path = Path(filename).expanduser()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Use UploadDirectory, or upload a .zip file.")
    if load and path.suffix == ".py" and "." in path.stem:
        raise ValueError(
            f"{path} cannot be imported, since its name has a dot before '.py'. Rename it, as to "
            f"{re.sub(r'[^0-9A-Za-z]', '_', path.stem)}.py, or pass load=False to only copy it."
        )
    check_upload(path, 0 if path.name.isdigit() else path.stat().st_size)
    return path.name, path.read_bytes()


def check_upload(path: Path, nbytes: int) -> None:
    if path.name.isdigit():  # It would be taken for a result in the worker's store.
        raise ValueError(f"An upload's name cannot be a plain number, as that of {path} is.")
    if nbytes > _LARGEST_UPLOAD:
        raise ValueError(
            f"{path} is over 256 MiB, the most that an upload takes. "
            "Pass it to tasks as a tidemill.File."
        )


def place(name: str, content: bytes, *, is_program: bool = False) -> None:
    path = os.path.join(get_worker().local_directory, name)
    os.makedirs(folder := os.path.dirname(path), exist_ok=True)
    # The workers of a node share the folder, and one may be reading while another writes.
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
        draft.write(content)
    if is_program:
        os.chmod(draft.name, 0o700)
    os.replace(draft.name, path)
    if name.endswith(".py"):
        with contextlib.suppress(FileNotFoundError):  # Its time stamp is only good to a second.
            os.unlink(importlib.util.cache_from_source(path))


def receive(name: str, content: bytes, load: bool) -> None:
    place(name, content)
    if name.endswith((".py", *ARCHIVES)):
        make_call(dumps((_install, (name, load, os.urandom(8)), {}, True)))


@prepares_process
def _install(name: str, load: bool, _version: bytes) -> None:
    folder = get_worker().local_directory
    path, (stem, suffix) = os.path.join(folder, name), os.path.splitext(name)
    place = folder if suffix == ".py" else path
    if place not in sys.path:
        sys.path.insert(0, place)
    importlib.invalidate_caches()
    if load:
        modules = (
            [stem] if suffix == ".py" else [each.name for each in pkgutil.iter_modules([path])]
        )
        for module in modules:
            _import_afresh(module)


def _import_afresh(package: str) -> None:
    for name in [name for name in sys.modules if name.startswith(f"{package}.")]:
        del sys.modules[name]
    if package in sys.modules:
        importlib.reload(sys.modules[package])
    else:
        importlib.import_module(package)
