"""The four systems, each with two single-threaded workers and otherwise its own defaults."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import dask

WORKERS = 2


def _calls(client: Any, share: Callable[[Any], Any], **options: Any) -> SimpleNamespace:
    def submit(function: Callable[..., Any], *args: Any) -> Any:
        return client.submit(function, *args, **options)

    return SimpleNamespace(submit=submit, gather=client.gather, share=share)


@contextlib.contextmanager
def tidemill() -> Iterator[SimpleNamespace]:
    from tidemill import Client

    with Client(n_workers=WORKERS, threads_per_worker=1, dashboard_address=None) as client:
        yield _calls(client, lambda value: client.scatter([value], shared=True)[0], pure=False)


@contextlib.contextmanager
def distributed() -> Iterator[SimpleNamespace]:
    from distributed import Client

    quiet = {"dashboard_address": None, "silence_logs": logging.ERROR}
    with Client(n_workers=WORKERS, threads_per_worker=1, **quiet) as client:
        yield _calls(client, lambda value: client.scatter([value])[0], pure=False)


@contextlib.contextmanager
def frisky() -> Iterator[SimpleNamespace]:
    from frisky import LocalCluster

    with (
        LocalCluster(WORKERS, 1, processes=True, silence_summary=True) as cluster,
        cluster.get_client() as client,
    ):
        yield _calls(client, lambda value: client.scatter([value])[0])


@contextlib.contextmanager
def threads() -> Iterator[SimpleNamespace]:
    """dask's threaded scheduler, which copies nothing."""

    def submit(function: Callable[..., Any], *args: Any) -> Any:
        return dask.delayed(function)(*args)

    def share(value: Any) -> Any:
        return dask.delayed(lambda: value)()

    with dask.config.set(scheduler="threads", num_workers=WORKERS):
        yield SimpleNamespace(submit=submit, gather=lambda calls: dask.compute(*calls), share=share)


SYSTEMS = {"Tidemill": tidemill, "dask": distributed, "Frisky": frisky, "threads": threads}
