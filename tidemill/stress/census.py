"""Which nodes count as the test's, given Slurm's answers. No I/O."""

from collections.abc import Collection, Mapping, Set


class Census:
    """A node counts while a job of ours holds it, and if we woke it, until it is off again."""

    def __init__(self, names: Collection[str], states: Mapping[str, str]) -> None:
        self._asleep = {name for name in names if _is_off(states.get(name), or_going=True)}
        self._woken: set[str] = set()

    def count(self, held: Set[str], states: Mapping[str, str]) -> int:
        """``states`` are sinfo's, and were asked for after ``held``."""
        self._woken |= held & self._asleep
        return len(held) + sum(_lingers(states.get(name)) for name in self._woken - held)


def _is_off(state: str | None, *, or_going: bool = False) -> bool:
    # Before 23.02, Slurm hides a cloud node that is off unless PrivateData has "cloud".
    return state is None or "powered_down" in state or (or_going and "powering_down" in state)


def _lingers(state: str | None) -> bool:
    has_other_jobs = state is not None and state.startswith(("allocated", "mixed"))
    return not _is_off(state) and not has_other_jobs
