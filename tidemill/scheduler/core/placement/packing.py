"""A node's cores, memory and devices, shared out among the tasks of all its workers. No I/O."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from tidemill.model.resources import (
    ALONE,
    ALONE_ON_NODE,
    NOT_USED_UP,
    PER_RANK,
    SLACK,
    Needs,
    fits,
    per_rank,
    ranks_in,
    ranks_of,
)
from tidemill.protocol.messages import Grant, Share
from tidemill.scheduler.core.entities import Constraint, Node, Slot, WorkerState
from tidemill.scheduler.core.placement.roster import Roster

Layout = list[tuple[Node, int]]  # How many ranks go on each node.


@dataclass(eq=False)
class Holding:
    """What one run has taken."""

    needs: Needs
    lead: Slot
    shares: dict[Node, Share] = field(default_factory=dict)
    borrowed: list[Slot] = field(default_factory=list)  # They stay idle while it runs.
    is_wanted: bool = True


class Packing:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self.holdings: dict[int, Holding] = {}
        # For one dispatch: the resources of each node that are saved for a task that waits.
        self.saved: dict[Node, set[str]] = {}

    def is_barred(self, node: Node, needs: Needs) -> bool:
        saved = self.saved.get(node)
        return saved is not None and ("cores" in saved or any(name in saved for name, _ in needs))

    def layout(self, needs: Needs, lead: WorkerState) -> Layout | None:
        """Where a task that this worker runs would go, if it fits now. The fewest nodes win."""
        each, left, layout = per_rank(needs), ranks_of(needs) or 1, Layout()
        if any(len(each.idle) < each.nthreads for each in _to_clear(needs, lead)):
            return None
        others = self._roster.companions(lead.node) if left > 1 else []
        for node in [lead.node, *sorted(others, key=lambda node: -node.idle_slots)]:
            room = 0 if self.is_barred(node, needs) else _room(node, each, lead)
            if not room and not layout:
                return None
            if room:
                layout.append((node, min(left, room)))
                left -= layout[-1][1]
            if not left:
                return layout
        return None

    def take(self, run: int, needs: Needs, lead: WorkerState, layout: Layout) -> Holding:
        roster, each = self._roster, per_rank(needs)
        holding = self.holdings[run] = Holding(needs, roster.take_slot(lead))
        self._claim(holding, +1)
        for node, ranks in layout:
            count = ranks * int(each["cores"])
            for _ in range(count - (node is lead.node)):
                # The same process first, and then those in use, so that others can leave.
                nearby = node is lead.node and lead.idle
                self._borrow(holding, lead if nearby else _most_used(node.available))
            cores = list(
                itertools.islice((n for n in itertools.count() if n not in node.cores), count)
            )
            node.cores.update(cores)
            devices = [_take_devices(node, each.get("gpus", 0), lead) for _ in range(ranks)]
            holding.shares[node] = Share(
                node.source.host, ranks, totals_of(node)["cores"], cores, devices
            )
            for name, amount in each.items():
                node.used[name] = node.used.get(name, 0) + ranks * amount
        for worker in _to_clear(needs, lead):
            while worker.idle:
                self._borrow(holding, worker)
        return holding

    def take_again(self, run: int, needs: Needs, lead: Slot, grant: Grant) -> None:
        """For a run that an earlier scheduler granted these very cores and devices."""
        home, each = lead.worker.node, per_rank(needs)
        holding = self.holdings[run] = Holding(needs, lead)
        self._claim(holding, +1)
        nodes = {node.source.host: node for node in (*self._roster.companions(home), home)}
        for share in (share for share in grant.shares if share.host in nodes):
            holding.shares[node := nodes[share.host]] = share
            for _ in range(min(node.idle_slots, len(share.cores) - (node is home))):
                nearby = node is home and lead.worker.idle
                self._borrow(holding, lead.worker if nearby else _most_used(node.available))
            node.cores.update(share.cores)
            for device in itertools.chain.from_iterable(share.devices):
                node.device_load[device] = node.device_load.get(device, 0) + min(1.0, each["gpus"])
            for name, amount in each.items():
                node.used[name] = node.used.get(name, 0) + share.ranks * amount

    def _borrow(self, holding: Holding, worker: WorkerState) -> None:
        slot = self._roster.take_slot(worker)
        slot.is_lent = True
        worker.lent += 1
        holding.borrowed.append(slot)

    @staticmethod
    def grant(holding: Holding) -> Grant:
        needs = dict(holding.needs)
        cores, walltime = int(per_rank(holding.needs)["cores"]), needs.get("walltime", 0.0)
        return Grant(cores, ranks_of(holding.needs), walltime, list(holding.shares.values()))

    def abandon(self, run: int) -> list[WorkerState]:
        """The run's result is no longer awaited, so those who lent it slots are free to leave."""
        holding = self.holdings.get(run)
        if holding is None or not holding.is_wanted:
            return []
        holding.is_wanted = False
        for slot in holding.borrowed:
            slot.worker.lent -= 1
        return [slot.worker for slot in holding.borrowed]

    def give_back_cores(self, run: int) -> list[Slot]:
        """A run that waits for other tasks must leave them its slots. Call ``abandon`` first."""
        holding = self.holdings[run]
        for node, share in holding.shares.items():
            node.cores.difference_update(share.cores)
            holding.shares[node] = share._replace(cores=())
        slots, holding.borrowed = holding.borrowed, []
        for slot in slots:
            slot.is_lent = False
        return slots

    def give_back(self, run: int) -> list[Slot]:
        """Returns the slots that are free again."""
        slots = self.give_back_cores(run)
        holding = self.holdings.pop(run)
        each = per_rank(holding.needs)
        self._claim(holding, -1)
        for node, share in holding.shares.items():
            for name, amount in each.items():
                node.used[name] -= share.ranks * amount
            for device in itertools.chain.from_iterable(share.devices):
                node.device_load[device] -= min(1.0, each["gpus"])
            self._roster.freed.update(node.available)
        return slots

    def save_for(self, constraint: Constraint, lead: WorkerState | None) -> WorkerState | None:
        """Keep what a blocked task lacks from the tasks behind it, in one place, until it fits.

        Returns the worker that was chosen, to be passed in again next time.
        """
        needs = constraint.needs
        if lead is None or not self.could_lead(lead, needs):
            workers = self._roster.candidates(constraint, self._roster.workers.values())
            able = (worker for worker in workers if self.could_lead(worker, needs))
            lead = max(able, key=lambda worker: worker.node.idle_slots, default=None)
        if lead is not None:
            each, left = per_rank(needs), ranks_of(needs) or 1
            for node in [lead.node, *self._roster.companions(lead.node)]:
                ranks = min(left, ranks_in(totals_of(node), each))
                if ranks:
                    self.saved[node] = _lacking(node, needs, ranks, lead)
                    left -= ranks
        return lead

    def could_lead(self, worker: WorkerState, needs: Needs) -> bool:
        """Whether the task would fit if nothing else were running there."""
        if not worker.accepting or worker.node in self.saved or not fits(needs, worker.offer):
            return False
        nodes, each = [worker.node, *self._roster.companions(worker.node)], per_rank(needs)
        return sum(ranks_in(totals_of(node), each) for node in nodes) >= (ranks_of(needs) or 1)

    def _claim(self, holding: Holding, sign: int) -> None:
        worker = holding.lead.worker
        for name, amount in holding.needs:
            if name not in NOT_USED_UP:
                worker.unclaimed[name] -= sign * amount
        self._roster.freed[worker] = None


def totals_of(node: Node) -> dict[str, float]:
    """What the node's workers bring together, but no more than the machine has."""
    if node.totals is None:
        workers = [worker for worker in node.workers if worker.accepting]
        node.totals = {"cores": sum(worker.nthreads for worker in workers)}
        for name in PER_RANK[1:]:
            parts = [worker.pooled.get(name, (0, 0)) for worker in node.workers]
            most = max((most for _, most in parts), default=0)
            node.totals[name] = min(sum(amount for amount, _ in parts), most)
    return node.totals


def _to_clear(needs: Needs, lead: WorkerState) -> list[WorkerState]:
    """The workers that a suspect must have to itself."""
    alone = next((amount for name, amount in needs if name == ALONE), 0)
    if alone == ALONE_ON_NODE:
        return [worker for worker in lead.node.workers if worker.accepting]
    return [lead] if alone else []


def _free(node: Node) -> dict[str, float]:
    free = {name: total - node.used.get(name, 0) for name, total in totals_of(node).items()}
    return {**free, "cores": node.idle_slots}


def _room(node: Node, each: dict[str, float], lead: WorkerState) -> int:
    room, gpus = ranks_in(_free(node), each), each.get("gpus", 0)
    if room and gpus:
        loads = [node.device_load.get(device, 0.0) for device in _devices(node, lead)]
        if gpus < 1:
            return min(room, sum(int((1 - load) / gpus + SLACK) for load in loads))
        return min(room, sum(load < SLACK for load in loads) // math.ceil(gpus))
    return room


def _devices(node: Node, lead: WorkerState) -> Iterable[str]:
    worker = lead if lead.node is node else next(iter(node.workers))
    return worker.devices or map(str, range(math.ceil(totals_of(node)["gpus"])))


def _take_devices(node: Node, gpus: float, lead: WorkerState) -> list[str]:
    if not gpus:
        return []
    load, part = node.device_load, min(1.0, gpus)
    roomy = [device for device in _devices(node, lead) if load.get(device, 0) + part <= 1 + SLACK]
    chosen = sorted(roomy, key=lambda device: -round(load.get(device, 0), 6))[: math.ceil(gpus)]
    for device in chosen:
        load[device] = load.get(device, 0) + part
    return chosen


def _most_used(workers: Iterable[WorkerState]) -> WorkerState:
    return min(itertools.islice(workers, 16), key=lambda worker: len(worker.idle) / worker.nthreads)


def _lacking(node: Node, needs: Needs, ranks: int, lead: WorkerState) -> set[str]:
    """Cores are saved last: they would stand idle for as long as anything else is missing."""
    each, free = per_rank(needs), _free(node)
    lacking = {name for name in each if free[name] + SLACK < ranks * each[name]} - {"cores"}
    if node is lead.node:
        lacking.update(
            name for name, amount in needs if not fits(((name, amount),), lead.unclaimed)
        )
    if "gpus" in each and free["cores"] >= ranks * each["cores"] and not _room(node, each, lead):
        lacking.add("gpus")
    if lacking or (ranks * each["cores"] == 1 and not _to_clear(needs, lead)):
        return lacking
    return {"cores"}
