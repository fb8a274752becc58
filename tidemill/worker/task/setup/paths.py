"""Folders of the user's own modules, for workers that were started without them."""

import sys

from tidemill.worker.task.setup.calls import prepares_process


# Journals name this function, so it must stay where it is.
@prepares_process
def importable_from(folder: str) -> None:
    if folder not in sys.path:
        sys.path.append(folder)
