"""Jobs as the dashboard lists them."""

from typing import NamedTuple

MOST_ENDED = 200


class JobRow(NamedTuple):
    id: str
    name: str  # Its place in the plan.
    pool: str
    state: str
    reason: str
    cores: int
    age: float  # Seconds from its submission until now, or until it ended.
    left: float | None = None  # Seconds of its walltime, once it runs.
    has_ended: bool = False
