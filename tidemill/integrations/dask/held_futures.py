"""A future in a dask graph gives its value under any scheduler, such as the one in a task."""

import copy
from typing import Any

from dask._task_spec import DataNode, Task

from tidemill.client.future import Future, value_of
from tidemill.client.session.waiting import Waiter
from tidemill.runtime.loops import running_loop
from tidemill.runtime.patches import Patch

_call_task = Task.__call__


def install() -> None:
    Patch("dask._task_spec:DataNode.__call__").replace(_call_data_node)
    Patch("dask._task_spec:Task.__call__").replace(_call_with_values)


def _call_data_node(self: DataNode, values: Any = ()) -> Any:
    return _value_of(self.value)


def _call_with_values(self: Task, values: Any = ()) -> Any:
    if Future not in map(type, (*self.args, *self.kwargs.values())):
        return _call_task(self, values)
    task = copy.copy(self)
    task.args = tuple(map(_as_node, self.args))
    task.kwargs = {name: _as_node(each) for name, each in self.kwargs.items()}
    return _call_task(task, values)


def _as_node(argument: Any) -> Any:
    return DataNode(None, argument) if type(argument) is Future else argument


def _value_of(future: Any) -> Any:
    if type(future) is not Future:
        return future
    if future.client.asynchronous and running_loop() in (None, future.client._aio):
        raise RuntimeError(
            "dask wants to wait for a persisted collection, which would block the loop of its "
            "asynchronous client. Use 'await client.compute(x)'."
        )
    waiter = Waiter(asynchronous=False)
    return waiter.run(value_of(future, waiter))
