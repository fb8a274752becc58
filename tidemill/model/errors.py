"""The errors that Tidemill itself raises."""

import concurrent.futures
import pickle

CancelledError = concurrent.futures.CancelledError


class FutureCancelledError(CancelledError):
    """A subclass, because asyncio turns the base class into its own, which cancels the awaiter."""

    key: object = None
    reason = ""
    msg: str | None = None


class FuturesCancelledError(FutureCancelledError):
    """One of several futures was cancelled."""


class ClosedClientError(RuntimeError):
    """A client was used after it had closed."""


class WorkerStartTimeoutError(TimeoutError):
    """Too few workers came in time."""

    def __init__(self, available_workers: int, expected_workers: int, timeout: object) -> None:
        super().__init__(
            f"Only {available_workers}/{expected_workers} workers arrived after {timeout}"
        )
        self.available_workers = available_workers
        self.expected_workers = expected_workers
        self.timeout = timeout

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.available_workers, self.expected_workers, self.timeout)


class Reschedule(Exception):
    """Raise this in a task to have it start again, on another worker if there is one.

    The task goes to the back of the queue. This does not count against its ``retries``.

    Examples
    --------
    >>> def away_from(name):
    ...     if get_worker().name == name:
    ...         raise Reschedule
    ...     return get_worker().name
    >>> client.submit(away_from, 0).result()
    1
    """


class Refused(Exception):
    """The scheduler cannot do as a client asks. The client raises a built-in error instead."""

    def __init__(self, error: type[Exception], message: str) -> None:
        super().__init__(message)
        self.error = error


class KilledWorker(Exception):
    """A task kept crashing the workers that ran it.

    If a worker dies, Tidemill runs its tasks again, and alone if it cannot tell which is to
    blame. After a task's fourth crash its future raises this. The setting
    ``scheduler.allowed-failures`` changes that number. The usual causes are a lack of memory and
    a fault in compiled code. The last three parameters are attributes too.

    Parameters
    ----------
    message
        How the last worker died, with the memory that it was using and the last that it printed.
    task
        The task's key.
    last_worker
        The address of the last worker that died.
    allowed_failures
        How many crashes were allowed.
    """

    def __init__(
        self, message: str, task: object = None, last_worker: str = "", allowed_failures: int = 0
    ) -> None:
        super().__init__(message)
        self.task = task
        self.last_worker = last_worker
        self.allowed_failures = allowed_failures


class Unschedulable(Exception):
    """A task needs something that no worker of the cluster can ever offer.

    Its future raises this at once, rather than wait for ever. The message names the need and
    the most that is on offer. Ask for less in ``resources=``, or add a pool of larger workers.

    Examples
    --------
    >>> client.submit(abs, -1, resources={"licence": 1}).exception()
    Unschedulable(...licence=1...)
    """


class SerializationError(TypeError, pickle.PicklingError):
    """A function, argument, result or exception could not be pickled or unpickled."""


class AuthenticationError(PermissionError):
    """One end of a connection did not prove that it knows the cluster's secret."""


class ProtocolError(ConnectionError):
    """A peer sent something that this version of the protocol does not allow."""


class StagingError(OSError):
    """A task's input could not be fetched, or its output is missing or could not be published.

    It counts as a failure of the task, so ``retries=`` applies to it.

    Examples
    --------
    >>> client.shell("true", outputs=["forgotten.txt"]).exception()
    StagingError(...forgotten.txt...)
    """
