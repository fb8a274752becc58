"""What the processes of a cluster agree on about actors."""

from typing import Any, Final, NamedTuple

# In place of a function's digest, for the tasks that create actors.
ACTOR_DIGEST: Final = b"actor"


class NewActor(NamedTuple):
    """Returned by a task that leaves an actor in its worker."""

    hosted: Any
    handle: bytes  # The task's result.
