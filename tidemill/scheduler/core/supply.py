"""What workers can ever be had, and so whether a queued task should wait or fail. No I/O."""

import math
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from tidemill.model.resources import NODES, POOL, Offer, describe_shortfall, fits
from tidemill.protocol.messages import Failure
from tidemill.scheduler.core.entities import Constraint, Task, WorkerState
from tidemill.scheduler.core.placement.packing import totals_of
from tidemill.scheduler.core.placement.roster import Roster

_MOST_NOTICES = 20  # Until another worker arrives. Each task may have a reason of its own.


class Member(NamedTuple):
    pool: str
    speed: float


class Reach(NamedTuple):
    """What the one node of a local cluster can come to give a single task."""

    of_pools: Sequence[tuple[Offer | None, Offer]]  # Each pool's offer, and the limits on it.
    main_cores: float


class Supply:
    def __init__(self) -> None:
        # What a worker of each pool offers, or None where workers are started by hand.
        self.offers: Sequence[Offer] | None = None
        self.has_provider = False  # If that is None, it is yet to be set.
        # What batch pools' options promised. Their jobs may have turned out to have less.
        self.hoped_for: Sequence[Offer] = ()
        # Why the cluster has given up starting workers, if it has.
        self.breakdown = ""
        self.healthy: Sequence[Offer] = ()  # The offers of the pools that it has not given up.
        self.expected = 0  # The workers that those pools plan to have.
        self.members: Mapping[Hashable, Member] = {}  # The planned workers of all pools.
        self.reach: Reach | None = None
        self.free_disk = math.inf  # On that node, when it was last measured.
        self.awaited = 0  # How many clients wait for workers to arrive.
        self._told: set[str] = set()

    def worker_arrived(self) -> None:
        self.breakdown = ""
        self._told.clear()

    def is_hopeless(self, constraint: Constraint, roster: Roster) -> bool:
        if not self.breakdown:
            return False
        offers = [*self.healthy, *(worker.offer for worker in roster.workers.values())]
        return not any(fits(constraint.needs, offer) for offer in offers)

    def disappointment(self, task: Task, roster: Roster) -> Failure | None:
        """The refusal of a task that was let in for what the jobs did not get after all."""
        was_let_in = any(fits(task.options.constraint.needs, each) for each in self.hoped_for)
        return self.refusal(task, roster) if was_let_in else None

    def notice(self, task: Task, roster: Roster) -> str:
        """Why a queued task waits for a worker that nobody will start, unless that was said."""
        constraint = task.options.constraint
        if self.offers is None and self.has_provider:
            return ""
        if self.offers is not None and not constraint.workers and not self.refusal(task, roster):
            return ""
        reason = reason_to_wait(constraint, roster)
        if not reason or reason in self._told or len(self._told) >= _MOST_NOTICES:
            return ""
        self._told.add(reason)
        return f"Task {task.key!r} is waiting: {reason}."

    def refusal(self, task: Task, roster: Roster) -> Failure | None:
        """Why the task can never run."""
        needs = task.options.constraint.needs
        if not needs or self.offers is None:
            return None
        reach = self.reach if any(name in ("cores", "ranks", "disk") for name, _ in needs) else None
        offers = self._limited(self.offers, reach, roster)
        if any(fits(needs, offer) for offer in offers):
            return None
        # A worker knows only its own node. What a whole job has is among the pools' offers.
        own = ({**w.offer, NODES: 1} if w.node.job else w.offer for w in roster.workers.values())
        live = self._limited(own, reach, roster)
        if any(fits(needs, offer) for offer in live):
            return None
        fix = "start the cluster with workers that have enough"
        if "disk" not in dict(needs) and any(fits(needs, offer) for offer in self.offers):
            fix = "give one pool a size or a maximum that is enough"
        advice = f"Ask for less, or {fix}."
        if any(name.startswith(POOL) for name, _ in needs):
            advice = "Name a pool that can run it, or add one before you submit."
        return Failure(
            "Unschedulable",
            f"Task {task.key!r} needs {describe_shortfall(needs, [*offers, *live])}. {advice}",
        )

    def _limited(self, offers: Iterable[Offer], reach: Reach | None, roster: Roster) -> list[Offer]:
        if reach is None:
            return list(offers)
        limited = list[Offer]()
        for offer in offers:
            limits = [limit for of_pool, limit in reach.of_pools if of_pool == offer]
            if not limits:  # Its spec was edited by hand.
                cores = max(roster.threads, reach.main_cores)
                limits = [{"cores": cores} if offer["cores"] == math.inf else {}]
            free = {"disk": self.free_disk} if offer["disk"] == math.inf else {}
            limited += ({**offer, **limit, **free} for limit in limits)
        return limited


def reason_to_wait(constraint: Constraint, roster: Roster) -> str:
    """Why no connected worker could run such a task even if it were idle; else nothing."""
    workers: Collection[WorkerState] = roster.workers.values()
    if constraint.workers and not constraint.loose:
        workers = roster.named(constraint.workers)
        if not workers:
            names = ", ".join(map(repr, constraint.workers))
            return f"it may only run on {names}, and no such worker is connected"
    offers = [_as_it_stands(worker) for worker in workers] if constraint.needs else []
    if offers and not any(fits(constraint.needs, offer) for offer in offers):
        return f"it needs {describe_shortfall(constraint.needs, offers)}"
    return "" if workers else "no worker is connected"


def _as_it_stands(worker: WorkerState) -> Offer:
    totals = totals_of(worker.node)
    return {**worker.offer, "cores": totals["cores"], "disk": totals["disk"]}
