"""A thread that a task starts belongs to that task."""

import functools
import threading

from tidemill.runtime.patches import Patch
from tidemill.worker.task import import_gate
from tidemill.worker.task.context import INHERITED, current


@functools.cache
def pass_places_on() -> None:
    """Python does not record who started a thread. Threads outside a worker are left alone."""
    start = threading.Thread.start

    @functools.wraps(start)
    def start_here(thread: threading.Thread) -> None:
        place = current.place
        if place.worker is not None and not thread.name.startswith("tidemill-"):
            setattr(thread, INHERITED, place.passed_on(to_helper=True))
            import_gate.note_start(thread)
        start(thread)

    Patch("threading:Thread.start").replace(start_here)
