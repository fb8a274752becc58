"""The jobs that a cluster means to have. Each entry is a *seat*, which job after job fills."""

import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterable, Set
from typing import Any, NamedTuple, TypeAlias

from tidemill.adaptive.pools import MAIN
from tidemill.model.shape import WorkerShape

Spec: TypeAlias = dict[str, Any]


class JobShape(NamedTuple):
    """What is known of the jobs of a specification before one has run."""

    worker: WorkerShape | None
    cores: int  # What a job is billed for.
    walltime: float = math.inf
    longest_stay: float = math.inf  # Of its workers.
    log_directory: str = ""
    label: str = ""  # What its queue waits are remembered under, if they are.
    may_be_shortened: bool = False  # A job may ask for less than the walltime.
    is_part: bool = False  # Of its pool's whole job.
    # Unless its jobs are always whole: the fewest workers, and the specification for any number.
    fewest_workers: int | None = None
    resized: Callable[[int], Spec] | None = None


class Seat(NamedTuple):
    name: Hashable
    pool: str
    workers: tuple[Hashable, ...]
    shape: JobShape
    spec: Spec


def worker_names(job: Hashable, spec: Spec) -> tuple[Hashable, ...]:
    """A job is one worker under the job's name, unless "group" lists suffixes for several."""
    if "group" in spec:
        return tuple(f"{job}{suffix}" for suffix in spec["group"])
    return (job,)


def pool_of(spec: Spec) -> str:
    return str(spec.get("pool", MAIN))


class Plan:
    def __init__(self, describe: Callable[[Spec], JobShape]) -> None:
        self.specs: dict[Hashable, Spec] = {}  # The public ``worker_spec``, which users may edit.
        self.seats: dict[Hashable, Seat] = {}
        self.workers = {MAIN: set[Hashable]()}  # Of each pool.
        self.seat_of: dict[Hashable, Seat] = {}  # Each worker's.
        self.adopted: set[Hashable] = set()  # The names of an earlier scheduler's jobs.
        self.version = 0
        self.describe = describe
        self._indexed: dict[Hashable, Spec] = {}
        self._shapes: dict[int, tuple[Spec, JobShape]] = {}

    @property
    def is_edited(self) -> bool:
        return not self.is_equal_to(self.specs)

    def is_equal_to(self, specs: dict[Hashable, Spec]) -> bool:
        specs, indexed = specs.copy(), self._indexed.copy()  # Any thread may ask.
        is_same = map(operator.is_, specs.values(), map(indexed.get, specs))
        return len(specs) == len(indexed) and all(is_same)

    def is_free(self, name: Hashable) -> bool:
        return name not in self.specs and name not in self.adopted

    def shape_of(self, spec: Spec) -> JobShape:
        if id(spec) not in self._shapes:
            self._shapes[id(spec)] = (spec, self.describe(spec))
        return self._shapes[id(spec)][1]

    def add(self, name: Hashable, spec: Spec) -> None:
        self._index(name, spec)
        self.specs[name] = spec

    def remove(self, name: Hashable) -> None:
        self.specs.pop(name, None)
        self._unindex(name)

    def replace(self, specs: dict[Hashable, Spec]) -> None:
        specs = specs.copy()
        self.specs.clear()
        self.specs.update(specs)
        self.take_in_edits()

    def take_in_edits(self) -> None:
        specs = self.specs.copy()
        if not self.is_equal_to(specs):
            for name in self.seats.keys() - specs.keys():
                self._unindex(name)
            for name, spec in specs.items():
                if self._indexed.get(name) is not spec:
                    self._index(name, spec)

    def keep_shapes_of(self, templates: Iterable[Spec]) -> list[tuple[Spec, JobShape]]:
        """Those of these and of the plan, each once. The others are forgotten."""
        specs = {id(spec): spec for spec in (*templates, *self._indexed.values())}
        self._shapes = {key: (spec, self.shape_of(spec)) for key, spec in specs.items()}
        return list(self._shapes.values())

    def jobs_of(self, names: Set[Hashable]) -> list[tuple[Hashable, ...]]:
        """Newest first: of equally idle jobs, the oldest have the most imported and stored."""
        every = (seat.workers for seat in reversed(self.seats.values()))
        jobs = [workers for workers in every if not names.isdisjoint(workers)]
        others = names - set(itertools.chain.from_iterable(jobs))
        return [*jobs, *((name,) for name in others)]

    def validate(self) -> None:
        assert self.seats.keys() == self._indexed.keys()
        assert set(self.seat_of) == {name for seat in self.seats.values() for name in seat.workers}
        assert set(self.seat_of) == set().union(*self.workers.values())

    def _index(self, name: Hashable, spec: Spec) -> None:
        pool = pool_of(spec) if pool_of(spec) in self.workers else MAIN
        seat = Seat(name, pool, worker_names(name, spec), self.shape_of(spec), spec)
        self._unindex(name)
        self.seats[name], self._indexed[name] = seat, spec
        self.workers[seat.pool].update(seat.workers)
        self.seat_of.update(dict.fromkeys(seat.workers, seat))
        self.version += 1

    def _unindex(self, name: Hashable) -> None:
        if seat := self.seats.pop(name, None):
            del self._indexed[name]
            self.workers[seat.pool].difference_update(seat.workers)
            for worker in seat.workers:
                self.seat_of.pop(worker, None)
            self.version += 1
