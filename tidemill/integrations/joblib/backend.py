"""joblib's batches as tasks."""

import concurrent.futures
import contextlib
import contextvars
import functools
import math
import os
from collections.abc import Iterator
from typing import Any

from joblib.parallel import AutoBatchingMixin, ParallelBackendBase

from tidemill.client.client import Client
from tidemill.client.current import get_client
from tidemill.client.executor import ClientExecutor
from tidemill.client.submission.options import named_options, with_priority_raised
from tidemill.client.submission.sharing import Sharing
from tidemill.integrations.joblib.batches import run_batch
from tidemill.model.keys import name_of
from tidemill.protocol.connections.questions import CountThreads
from tidemill.runtime.loops import running_loop

# Options of dask's back end. Large arguments are always sent once, and tasks wait for workers.
_HARMLESS = ("scatter", "loop", "wait_for_workers_timeout")
# Taken for the size of a cluster that may grow and whose limit is not known.
_UNKNOWN_THREADS = 32
# With a negative ``n_jobs`` this much is submitted ahead, for the cluster to see its demand.
_BATCHES_AHEAD = 1000
_BYTES_AHEAD = 2**28


class _Run:
    """One call of a ``Parallel``. Several may use one back end at once."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.executor = ClientExecutor(client._submitter, False, ())
        self.context = contextvars.copy_context()  # Another thread submits the later batches.
        self.sharing = Sharing(client._submitter)
        self.callee, _ = client._submitter.callees.get(run_batch)


class TidemillBackend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    default_n_jobs = -1
    supports_retrieve_callback = True

    def __init__(
        self, client: Client | None = None, nesting_level: int | None = None, **options: Any
    ) -> None:
        super().__init__(nesting_level=nesting_level)
        if not isinstance(client, Client | None):
            raise TypeError(f"client must be a Tidemill Client, not {client!r}.")
        chosen = {name: value for name, value in options.items() if name not in _HARMLESS}
        self._options = named_options("The joblib back end 'tidemill'", chosen)
        self._given_client = client
        self._runs: dict[Any, _Run] = {}

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs is not None and n_jobs > 0:
            return n_jobs
        # With one job, joblib would run everything in the caller.
        return max(2, _most_threads(self._client()) + 1 + (n_jobs or -1))

    def submit(self, func: Any, callback: Any = None) -> concurrent.futures.Future[Any]:
        run = self._runs.get(callback.parallel)
        if run is None:
            run = self._runs[callback.parallel] = _Run(self._client())
        share, level = run.sharing.share, self.nesting_level or 0
        calls = [
            (share(function), [*map(share, args)], {k: share(v) for k, v in kwargs.items()})
            for function, args, kwargs in func.items
        ]
        kind = name_of(func.items[0][0])
        # Inner loops go first, or every outer task would start, and wait in memory.
        options = with_priority_raised(self._options, level)
        key, pickler = f"{kind}-{os.urandom(16).hex()}", run.sharing.pickler
        submit_as, context = run.client._submitter.submit_as, run.context.copy()
        job = run.executor.adopt(
            context.run(submit_as, key, kind, run.callee, (calls, level + 1), options, pickler)
        )
        job.add_done_callback(functools.partial(_report, callback))
        return job

    apply_async = submit  # Its name before joblib 1.5.

    def retrieve_result_callback(self, out: concurrent.futures.Future[Any]) -> list[Any]:
        values, seconds = out.result()
        super().batch_completed(len(values), seconds)
        return list(values)

    def batch_completed(self, batch_size: int, duration: float) -> None:
        """joblib's duration includes the time in the queue, so the worker's is used instead."""

    @contextlib.contextmanager
    def retrieval_context(self) -> Iterator[None]:
        parallel = self.parallel
        run = self._runs.get(parallel)
        if (
            run
            and parallel.n_jobs < 0
            and str(parallel.pre_dispatch).replace(" ", "") == "2*n_jobs"
        ):
            for _ in range(_BATCHES_AHEAD):
                with parallel._lock:
                    if parallel._original_iterator is None or run.sharing.sent_bytes > _BYTES_AHEAD:
                        break
                    parallel.dispatch_next()
        yield

    def abort_everything(self, ensure_ready: bool = True) -> None:
        for parallel, run in self._runs.copy().items():
            if parallel._aborting:
                with parallel._lock:  # A batch that is being submitted is then included.
                    run.executor.cancel_all(spare=set())
                    # joblib would run these in the next call, and return their results with it.
                    parallel._ready_batches.queue.clear()

    def stop_call(self) -> None:
        for parallel, run in self._runs.copy().items():
            if parallel._aborting or not parallel._running:
                self._runs.pop(parallel, None)
                run.sharing.clear()
                run.executor.shutdown(wait=False)
        self.reset_batch_stats()

    def _client(self) -> Client:
        try:
            client = self._given_client or get_client()
        except ValueError:
            raise ValueError(
                "The joblib back end 'tidemill' needs a client. Start a tidemill.Client first."
            ) from None
        client._require_open()
        if client.asynchronous and running_loop() in (None, client._aio):
            raise RuntimeError(
                "joblib would block the loop of this asynchronous client. Put the call, with its "
                "parallel_config, in a function and use 'await asyncio.to_thread(function)'."
            )
        return client


def _report(callback: Any, job: concurrent.futures.Future[Any]) -> None:
    # joblib lets go of its lock halfway, and might then count this batch for the next call.
    with callback.parallel._lock:
        callback(job)


def _most_threads(client: Client) -> int:
    """How many tasks the cluster can run at once, when it has grown as far as it may."""
    present: int = sum(client._session.ask(CountThreads(None)).result().values())
    cluster = client._cluster
    if cluster is None:
        return present or _UNKNOWN_THREADS
    adaptive = cluster._adaptive
    workers = adaptive.maximum if adaptive and adaptive.state != "stopped" else len(cluster.plan)
    if workers == math.inf:
        return max(present, _UNKNOWN_THREADS)
    try:
        return max(present, int(workers) * cluster._worker_shape().nthreads)
    except ValueError:  # Its workers have no common shape.
        return max(present, int(workers))
