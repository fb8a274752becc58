"""What ``register_plugin`` and ``upload_file`` send, checked before it goes."""

import enum
import os
from typing import Any

from tidemill.client.session.session import Session

_last_uploads: dict[str, str] = {}  # For each scheduler, since it may have several of our clients.


class Place(enum.Enum):
    SCHEDULER = "SchedulerPlugin"
    NANNIES = "NannyPlugin"
    WORKERS = "WorkerPlugin"


def check_plugin(plugin: Any) -> Place:
    """Classes are known by name, so that a subclass of dask's own works too."""
    if isinstance(plugin, type):
        raise TypeError(f"Pass an instance of the plugin, as in {plugin.__name__}().")
    classes = type(plugin).__mro__
    names = [cls.__name__ for cls in classes]
    place = next((each for each in Place if each.value in names), Place.WORKERS)
    if place is not Place.WORKERS and classes[0].__module__.startswith("distributed."):
        raise NotImplementedError(
            f"dask's own {names[0]} needs dask's scheduler. Use tidemill.{names[0]} if there is "
            "one, or else a WorkerPlugin."
        )
    if place is Place.SCHEDULER:
        return place
    if any("transition" in vars(cls) and cls.__name__ != "WorkerPlugin" for cls in classes):
        raise NotImplementedError(
            "A plugin's transition method is not supported. Use future.add_done_callback."
        )
    if not hasattr(plugin, "setup") and not hasattr(plugin, "teardown"):
        raise TypeError(f"A plugin needs a setup or a teardown method, and {plugin!r} has neither.")
    return place


def note_upload(session: Session) -> None:
    _last_uploads[session.identity.get("id", "")] = os.urandom(16).hex()


def last_upload(session: Session) -> str:
    """A token for the last upload to this cluster, or nothing if there was none."""
    return _last_uploads.get(session.identity.get("id", ""), "")
