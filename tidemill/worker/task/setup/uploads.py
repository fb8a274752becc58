"""A worker's part in ``client.upload_file``."""

import contextlib
import importlib
import importlib.util
import os
import pkgutil
import sys
import tempfile

from tidemill.protocol.pickling import dumps
from tidemill.worker.task.context import get_worker
from tidemill.worker.task.setup.calls import make_call, prepares_process

ARCHIVES = (".zip", ".egg", ".whl", ".pyz")


def receive(name: str, content: bytes, load: bool) -> None:
    folder = get_worker().local_directory
    path = os.path.join(folder, name)
    # The workers of a node share the folder, and one may be reading while another writes.
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
        draft.write(content)
    os.replace(draft.name, path)
    if name.endswith(".py"):
        with contextlib.suppress(FileNotFoundError):  # Its time stamp is only good to a second.
            os.unlink(importlib.util.cache_from_source(path))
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
