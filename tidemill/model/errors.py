"""The errors that Tidemill itself raises."""

import concurrent.futures
import pickle

CancelledError = concurrent.futures.CancelledError


class FutureCancelledError(CancelledError):
    """A subclass, because asyncio turns the base class into its own, which cancels the awaiter."""


class KilledWorker(Exception):
    """A task was running each time that its worker died, more often than is allowed."""

    def __init__(
        self, message: str, task: object = None, last_worker: str = "", allowed_failures: int = 0
    ) -> None:
        super().__init__(message)
        self.task = task
        self.last_worker = last_worker
        self.allowed_failures = allowed_failures


class Unschedulable(Exception):
    """A task needs something that no worker of the cluster can ever offer."""


class SerializationError(TypeError, pickle.PicklingError):
    """A function, argument, result or exception could not be pickled or unpickled."""


class AuthenticationError(PermissionError):
    """One end of a connection did not prove that it knows the cluster's secret."""


class ProtocolError(ConnectionError):
    """A peer sent something that this version of the protocol does not allow."""


class StagingError(OSError):
    """A task's input could not be fetched, or its output is missing or could not be published."""
