"""Has dask's own helpers see Tidemill's futures, where they would else do nothing in silence."""

import functools
import sys
from collections.abc import Callable, Generator
from typing import Any

from tidemill.client.display.progress import progress
from tidemill.client.futures.completion import fire_and_forget, futures_of, wait
from tidemill.client.futures.nesting import futures_in, has_futures
from tidemill.client.session.waiting import Waiter
from tidemill.runtime import stand_in
from tidemill.runtime.imports import when_imported
from tidemill.runtime.patches import Patch


def install(is_on_tidemill: Callable[[], bool]) -> None:
    awaiting = Patch("dask.base:DaskMethodsMixin.__await__")
    awaiting.replace(_awaiting(awaiting.current))
    _divert(Patch("dask.base:wait"), wait)
    when_imported("distributed", _divert_distributed)
    when_imported("dask.array.core", functools.partial(_guard_zarr, is_on_tidemill))


def _awaiting(dasks: Callable[[Any], Any]) -> Callable[[Any], Generator[Any, None, Any]]:
    def __await__(collection: Any) -> Generator[Any, None, Any]:
        if not (futures := futures_in(collection)):
            return (yield from dasks(collection))
        yield from Waiter(asynchronous=True).futures(futures).__await__()
        return collection

    return __await__


def _divert_distributed() -> None:
    if not stand_in.is_installed:
        _divert(Patch("distributed.client:wait"), wait)
        _divert(Patch("distributed.client:futures_of"), futures_of)
        _divert(Patch("distributed.client:fire_and_forget"), fire_and_forget)
        _divert(Patch("distributed.diagnostics.progressbar:progress"), progress)


def _divert(patch: Patch, ours: Callable[..., Any]) -> None:
    dasks = patch.current

    @functools.wraps(dasks)
    def either(*args: Any, **kwargs: Any) -> Any:
        return (ours if has_futures(args) else dasks)(*args, **kwargs)

    patch.replace_everywhere(either, in_any_module=True)


def _guard_zarr(is_on_tidemill: Callable[[], bool]) -> None:
    """dask refuses this on its own cluster, where too the workers would write to copies."""
    patch = Patch("dask.array.core:to_zarr")
    dasks = patch.current

    @functools.wraps(dasks)
    def to_zarr(arr: Any, url: Any, *args: Any, **kwargs: Any) -> Any:
        in_memory = getattr(sys.modules.get("zarr.storage"), "MemoryStore", ())
        is_lost = isinstance(getattr(url, "store", url), in_memory)
        if is_lost and kwargs.get("compute", True) and is_on_tidemill():
            raise RuntimeError(
                "Cannot store into in memory Zarr Array on a cluster, whose workers would write to "
                "copies of it. Use a folder, or dask.config.set(scheduler='threads')."
            )
        return dasks(arr, url, *args, **kwargs)

    patch.replace_everywhere(to_zarr)
