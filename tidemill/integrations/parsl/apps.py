"""An app's function as Parsl hands it over, pickled once for all its tasks."""

import contextlib
import inspect
import io
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from parsl.app.bash import remote_side_bash_executor
from parsl.app.python import timeout

from tidemill.integrations.parsl.bash import run_bash_app
from tidemill.integrations.parsl.calls import call_app, takes_communicator
from tidemill.model.keys import name_of
from tidemill.protocol.failures import restore, serialization_failure
from tidemill.protocol.pickling import PROTOCOL, Pickler
from tidemill.worker.programs.programs import launches_itself

_TIMER = timeout(print, 0).__code__


class App(NamedTuple):
    name: str
    is_bash: bool
    takes_communicator: bool
    function: Callable[..., Any]
    launcher: Callable[..., Any]  # The same, for tasks that start their own processes.


class Apps:
    def __init__(self) -> None:
        self._known = weakref.WeakKeyDictionary[Any, App]()

    def get(self, function: Any) -> App:
        # Parsl's timer cannot stop C code or children, and would forestall the worker, which can.
        if getattr(function, "__code__", None) is _TIMER:
            function = function.__wrapped__
        if not inspect.isfunction(function):  # It may not be hashable, or may change.
            return _prepare(function)
        with contextlib.suppress(KeyError):
            return self._known[function]
        app = self._known[function] = _prepare(function)
        return app


class _Pickler(Pickler):
    """Swaps Parsl's way of running bash for ours, under whatever wrappers Parsl has added."""

    saw_bash = False

    def reducer_override(self, obj: Any) -> Any:
        if obj is remote_side_bash_executor:
            self.saw_bash = True
            return _bash_runner, ()
        return super().reducer_override(obj)


def _bash_runner() -> Callable[..., int]:
    return run_bash_app


def _prepare(function: Any) -> App:
    file, name = io.BytesIO(), name_of(function)
    pickler = _Pickler(file, PROTOCOL)
    try:
        pickler.dump(function)
    except Exception as error:
        problem = f"The app {name} could not be pickled"
        raise restore(serialization_failure(problem, error)) from error
    pickled, is_bash = file.getvalue(), pickler.saw_bash
    launcher = launches_itself(_as_task(pickled, is_bash))
    return App(name, is_bash, takes_communicator(function), _as_task(pickled, is_bash), launcher)


def _as_task(pickled: bytes, is_bash: bool) -> Callable[..., Any]:
    """A closure over constants, which is fingerprinted and sent to each worker only once."""

    def task(*call: Any) -> Any:
        return call_app(pickled, is_bash, *call)

    return task
