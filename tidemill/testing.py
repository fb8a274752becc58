"""A conformance test for a ``JobBackend``. It runs real jobs, one at a time."""

import operator
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tidemill.client.client import Client
from tidemill.cluster.core.job_status import JobPhase
from tidemill.cluster.spec import SpecCluster

__all__ = ["check_backend"]

T = TypeVar("T")

_PAUSE_SECONDS = 0.1
_PAUSE_SHARE_OF_POLL = 0.5


def check_backend(cluster: SpecCluster, timeout: float = 300) -> None:
    """Test a ``JobBackend`` by running three real jobs on it, one at a time.

    One job is cancelled on purpose, so expect a warning that its worker was lost.

    Parameters
    ----------
    cluster
        A ``BatchCluster`` with your back end. It must not be asynchronous, have workers or adapt.
    timeout
        The most seconds that each step may take, including the wait in the queue. The default
        is 300.

    Raises
    ------
    AssertionError
        If the back end breaks a rule. The message names the rule.
    ValueError
        If the cluster is asynchronous or already has workers.

    Examples
    --------
    >>> from tidemill.testing import check_backend
    >>> with BatchCluster(backend=MyBackend(), cores=1, memory="1GB") as cluster:  # doctest: +SKIP
    ...     check_backend(cluster)
    """
    if cluster.asynchronous or cluster.plan:
        raise ValueError("check_backend needs a blocking cluster that has no workers yet.")
    with Client(cluster, set_as_default=False) as client:
        check = _Check(cluster, client, timeout)
        first = check.a_job_runs_and_is_listed()
        check.a_cancelled_job_stops(first)
        if check.a_job_runs_and_is_listed() == first:
            raise AssertionError(f"submit gave the id {first!r} to two jobs.")
        check.a_job_that_ends_is_noticed()
        check.a_job_can_be_cancelled_at_once()


class _Check:
    def __init__(self, cluster: SpecCluster, client: Client, timeout: float) -> None:
        assert cluster._backend_calls is not None
        self._cluster, self._client, self._timeout = cluster, client, timeout
        self._backend, self._table = cluster._backend_calls, cluster._provisioner.table
        self._pause = max(_PAUSE_SECONDS, _PAUSE_SHARE_OF_POLL * self._table.limits.poll_interval)

    def a_job_runs_and_is_listed(self) -> str:
        job_id = self._submit()
        self._until(lambda: self._cluster.observed, "The job's workers did not connect.")
        if self._client.submit(operator.neg, 1, pure=False).result(self._timeout) != -1:
            raise AssertionError("The job's worker gave a wrong result.")
        problem = f"poll does not list the running job {job_id!r} as RUNNING."
        self._until(lambda: self._phase(job_id, expected=[]) is JobPhase.RUNNING, problem)
        log = self._call("log", lambda: self._backend.log(job_id))
        if not isinstance(log, str | None):
            raise AssertionError(f"log must return text or None, not {type(log).__name__}.")
        return job_id

    def a_cancelled_job_stops(self, job_id: str) -> None:
        self._call("cancel", lambda: self._backend.cancel([job_id]))
        self._until_over(job_id, "was cancelled")
        self._call("cancel of a job that has ended", lambda: self._backend.cancel([job_id]))

    def a_job_that_ends_is_noticed(self) -> None:
        ids = self._ids()
        self._cluster.scale(0)
        for job_id in ids:
            self._until_over(job_id, "has ended by itself")

    def a_job_can_be_cancelled_at_once(self) -> None:
        job_id = self._submit()
        self._cluster.scale(0)
        self._until_over(job_id, "was cancelled as soon as it was submitted")

    def _submit(self) -> str:
        self._cluster.scale(jobs=1)
        self._until(self._ids, "submit gave no id.")
        return self._ids()[0]

    def _until_over(self, job_id: str, what: str) -> None:
        jobs = [job for job in list(self._table.jobs.values()) if job.id == job_id]
        problem = f"The job {job_id!r} {what}, but"
        self._until(lambda: not any(j.workers for j in jobs), f"{problem} its workers run on.")
        over = (None, JobPhase.ENDED)
        self._until(
            lambda: self._phase(job_id, expected=[job_id]) in over,
            f"{problem} poll lists it as alive.",
        )
        self._until(lambda: job_id not in self._ids(), f"{problem} the cluster was never told.")

    def _ids(self) -> list[str]:
        return [job.id for job in list(self._table.jobs.values()) if job.id]

    def _phase(self, job_id: str, expected: list[str]) -> JobPhase | None:
        statuses = self._call("poll", lambda: self._backend.poll(expected))
        return next((each.phase for each in statuses if each.id == job_id), None)

    def _call(self, what: str, call: Callable[[], Awaitable[T]]) -> T:
        try:
            result: T = self._cluster.sync(call, callback_timeout=self._timeout)
        except Exception as error:
            raise AssertionError(f"{what} failed: {error!r}") from error
        return result

    def _until(self, condition: Callable[[], object], problem: str) -> None:
        deadline = time.monotonic() + self._timeout
        while not condition():
            if self._cluster._provisioner.breakdown or time.monotonic() > deadline:
                raise AssertionError(f"{problem} {self._cluster.sync(self._cluster._explain)}")
            time.sleep(self._pause)
