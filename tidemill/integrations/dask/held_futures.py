"""A future in a dask graph gives its value under any scheduler, such as the one in a task."""

from typing import Any

from dask._task_spec import DataNode

from tidemill.client import results
from tidemill.client.future import Future
from tidemill.client.waiting import Patience
from tidemill.runtime.loops import running_loop


def install() -> None:
    DataNode.__call__ = _value_of  # type: ignore[method-assign]


def _value_of(self: DataNode, values: Any = ()) -> Any:
    future = self.value
    if type(future) is not Future:
        return future
    if future.client.asynchronous and running_loop() in (None, future.client._aio):
        raise RuntimeError(
            "dask wants to wait for a persisted collection, which would block the loop of its "
            "asynchronous client. Use 'await client.compute(x)'."
        )
    patience = Patience(asynchronous=False)
    return patience.run(results.value_of(future, patience))
