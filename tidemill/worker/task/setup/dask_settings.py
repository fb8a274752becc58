"""Gives a worker's dask the settings of the user's, if and when the worker imports it."""

import base64
import contextlib
import json
import os
import pickle
import sys
from typing import NamedTuple

from tidemill.config.dask_changes import dask_changes
from tidemill.model.arguments import warn
from tidemill.protocol.failures import summarize
from tidemill.protocol.pickling import dumps
from tidemill.runtime.imports import when_imported
from tidemill.worker.task.context import get_worker
from tidemill.worker.task.setup.calls import prepares_process

# dask reads it on import, in MPI ranks and in other processes that tasks start.
_FOR_CHILDREN = "DASK_INTERNAL_INHERIT_CONFIG"
_LONGEST_VARIABLE = 32 * 1024

_adopted: dict[str, "Setting"] = {}
_applied = contextlib.ExitStack()


class Setting(NamedTuple):
    pickled: bytes
    as_json: str  # Empty if that would change it.


def current_settings() -> dict[str, Setting]:
    settings = {}
    for key, value in dask_changes().items():
        try:
            settings[key] = Setting(dumps(value), _as_json(value))
        except Exception as error:
            warn(f"Tasks will not see dask's setting {key!r}: {summarize(error)}")
    return settings


def _as_json(value: object) -> str:
    with contextlib.suppress(TypeError, ValueError):
        if json.loads(text := json.dumps(value)) == value:
            return text
    return ""


def setup_for(settings: dict[str, Setting]) -> tuple[str, bytes]:
    """The name of the call that each worker is to make, and the call."""
    return "dask's settings", dumps((adopt, (settings,), {}, True))


@prepares_process
def adopt(settings: dict[str, Setting]) -> None:
    global _adopted
    if not get_worker()._is_a_process:  # It has the user's own.
        return
    _adopted = settings
    plain = {key: json.loads(each.as_json) for key, each in settings.items() if each.as_json}
    if len(text := json.dumps(plain)) <= _LONGEST_VARIABLE:
        os.environ[_FOR_CHILDREN] = base64.urlsafe_b64encode(text.encode()).decode()
    when_imported("dask", _apply)


def _apply() -> None:
    import dask.config

    _applied.close()  # Those of an earlier client.
    for key, setting in _adopted.items():
        try:
            _applied.enter_context(dask.config.set({key: pickle.loads(setting.pickled)}))
        except Exception as error:  # The task's ``import dask`` must not fail for it.
            problem = f"dask's setting {key!r} is not in force on this worker: {summarize(error)}"
            print(f"tidemill: {problem}", file=sys.stderr)
