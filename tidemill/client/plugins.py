"""What ``register_plugin`` and ``upload_file`` send, checked before it goes."""

import os
import re
from pathlib import Path
from typing import Any

from tidemill.client.session.session import Session
from tidemill.config.units import format_size

_LARGEST_UPLOAD = 256 * 2**20
_last_uploads: dict[str, str] = {}  # For each scheduler, since it may have several of our clients.


def check_plugin(plugin: Any) -> None:
    if isinstance(plugin, type):
        raise TypeError(f"Pass an instance of the plugin, as in {plugin.__name__}().")
    classes = type(plugin).__mro__
    for cls in classes:
        if cls.__name__ in ("SchedulerPlugin", "NannyPlugin"):
            raise NotImplementedError(
                f"A {cls.__name__} is not supported: only workers run users' code. "
                "Make it a WorkerPlugin."
            )
        if "transition" in vars(cls) and cls.__name__ != "WorkerPlugin":
            raise NotImplementedError(
                "A plugin's transition method is not supported. Use future.add_done_callback."
            )
    if not hasattr(plugin, "setup") and not hasattr(plugin, "teardown"):
        raise TypeError(f"A plugin needs a setup or a teardown method, and {plugin!r} has neither.")


def read_upload(filename: str | os.PathLike[str], load: bool) -> tuple[str, bytes]:
    path = Path(filename).expanduser()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Pack it as a .zip file, and upload that.")
    if path.name.isdigit():  # It would be taken for a result in the worker's store.
        raise ValueError(f"An upload's name cannot be a plain number, as that of {path} is.")
    if load and path.suffix == ".py" and "." in path.stem:
        raise ValueError(
            f"{path} cannot be imported, since its name has a dot before '.py'. Rename it, as to "
            f"{re.sub(r'[^0-9A-Za-z]', '_', path.stem)}.py, or pass load=False to only copy it."
        )
    if path.stat().st_size > _LARGEST_UPLOAD:
        raise ValueError(
            f"{path} is over {format_size(_LARGEST_UPLOAD)}, the most that upload_file takes. "
            "Pass it to tasks as a tidemill.File."
        )
    return path.name, path.read_bytes()


def note_upload(session: Session) -> None:
    _last_uploads[session.identity.get("id", "")] = os.urandom(16).hex()


def last_upload(session: Session) -> str:
    """A token for the last upload to this cluster, or nothing if there was none."""
    return _last_uploads.get(session.identity.get("id", ""), "")
