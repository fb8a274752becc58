"""Letting workers go without losing work: they finish, hand over, and only then leave. No I/O."""

from dataclasses import dataclass, field

from tidemill.config.units import format_size
from tidemill.scheduler.core.actors import Actors
from tidemill.scheduler.core.entities import Blob, Node, WorkerState
from tidemill.scheduler.core.placement.placement import Placement
from tidemill.scheduler.core.replicas import Replicas


@dataclass(eq=False)
class Retirement:
    """Workers that leave together, or stay together."""

    workers: dict[WorkerState, None]
    force: bool  # Leave even if results cannot be handed over.
    copies: dict[Blob, Node] = field(default_factory=dict)  # Under way, with their destination.
    failed: set[Node] = field(default_factory=set)  # Destinations that could not take a copy.
    refusal: str = ""


class Retirements:
    def __init__(
        self,
        nodes: dict[str, Node],
        placement: Placement,
        replicas: Replicas,
        actors: Actors,
        spill_quota: int,
    ) -> None:
        self._nodes = nodes
        self._placement = placement
        self._replicas = replicas
        self._actors = actors
        self._spill_quota = spill_quota
        self.of: dict[WorkerState, Retirement] = {}
        self._copying: dict[Blob, list[Retirement]] = {}
        self._spill_promised = 0
        self._to_review: dict[Retirement, None] = {}

    def begin(self, workers: list[WorkerState], force: bool) -> None:
        retirement = Retirement({each: None for each in workers if not each.retiring}, force)
        for worker in retirement.workers:
            self.of[worker] = retirement
            self._set_retiring(worker, True)
        for worker in workers:
            self.of[worker].force |= force
            self._to_review[self.of[worker]] = None

    def can_hand_over(self, worker: WorkerState) -> bool:
        """A quick guess at whether there is room elsewhere for what would leave with it."""
        node = worker.node
        if node.persistent or node.staying > 1 or node.nbytes <= self._spill_room():
            return True
        return any(each.will_stay for each in self._nodes.values() if each is not node)

    def worker_gone(self, worker: WorkerState) -> None:
        if retirement := self.of.pop(worker, None):
            del retirement.workers[worker]
            self._to_review[retirement] = None

    def copy_failed(self, blob: Blob, destination: Node) -> None:
        for retirement in list(self._copying.get(blob, ())):
            if retirement.copies[blob] is destination:
                retirement.failed.add(destination)
                self._copy_ended(retirement, blob)

    def node_gone(self, node: Node) -> None:
        for blob in list(self._copying):
            self.copy_failed(blob, node)

    def concluded(self) -> list[Retirement]:
        """Move retirements on, and return those that are ready to leave or were refused."""
        changed, retiring_changed = self._replicas.changed, self._placement.retiring_changed
        if not (changed or retiring_changed or self._to_review):
            return []
        for blob in changed:
            for retirement in list(self._copying.get(blob, ())):
                if not blob.holders or retirement.copies[blob] in blob.holders:
                    self._copy_ended(retirement, blob)
        self._to_review.update(
            (self.of[worker], None) for worker in retiring_changed if worker in self.of
        )
        changed.clear()
        retiring_changed.clear()
        # One at a time: when it has left, the next may hold the last worker of a node.
        while self._to_review:
            retirement, _ = self._to_review.popitem()
            if retirement.workers and self._advance(retirement):
                return [retirement]
        return []

    def _advance(self, retirement: Retirement) -> bool:
        if retirement.copies or any(map(_is_at_work, retirement.workers)):
            return False
        if not self._actors.hand_over(retirement.workers):
            return False
        if not retirement.force and (obstacle := self._actors.obstacle(retirement.workers)):
            self._refuse(retirement, obstacle)
            return True
        at_risk = self._at_risk(retirement)
        peers = [
            node
            for node in (self._nodes.values() if at_risk else ())
            if node.will_stay and node not in retirement.failed
        ]
        if at_risk and not peers:
            obstacle = self._spill_obstacle(retirement, sum(blob.nbytes for blob in at_risk))
            if obstacle and not retirement.force:
                self._refuse(retirement, obstacle)
            if obstacle:
                return True
        peers.sort(key=lambda node: node.nbytes)
        for index, blob in enumerate(at_risk):
            destination = peers[index % len(peers)] if peers else self._replicas.spill
            retirement.copies[blob] = destination
            self._copying.setdefault(blob, []).append(retirement)
            self._spill_promised += 0 if peers else blob.nbytes
            self._replicas.copy(blob, destination)
        return not at_risk

    @staticmethod
    def _at_risk(retirement: Retirement) -> list[Blob]:
        """The blobs that would go with the nodes whose last workers these are."""
        nodes = dict.fromkeys(worker.node for worker in retirement.workers)
        blobs = {
            blob: None
            for node in nodes
            if not node.persistent and all(worker in retirement.workers for worker in node.workers)
            for blob in node.blobs.values()
        }
        return [blob for blob in blobs if not any(node.will_stay for node in blob.holders)]

    def _spill_room(self) -> int:
        return self._spill_quota - self._replicas.spill.nbytes - self._spill_promised

    def _spill_obstacle(self, retirement: Retirement, nbytes: int) -> str:
        spill = self._replicas.spill
        if spill in retirement.failed:
            return f"its results could not be copied to {spill.source.folder}"
        if nbytes > self._spill_room():
            return (
                f"its {format_size(nbytes)} of results would exceed scheduler.spill-quota "
                f"({format_size(self._spill_quota)}). Release futures, or raise the quota"
            )
        return ""

    def _refuse(self, retirement: Retirement, reason: str) -> None:
        retirement.refusal = reason
        for worker in retirement.workers:
            del self.of[worker]
            self._set_retiring(worker, False)
            self._actors.stay(worker)

    def _copy_ended(self, retirement: Retirement, blob: Blob) -> None:
        if retirement.copies.pop(blob) is self._replicas.spill:
            self._spill_promised -= blob.nbytes
        self._copying[blob].remove(retirement)
        if not self._copying[blob]:
            del self._copying[blob]
        if not retirement.copies:
            self._to_review[retirement] = None

    def _set_retiring(self, worker: WorkerState, retiring: bool) -> None:
        worker.retiring = retiring
        worker.node.staying += -1 if retiring else 1
        self._placement.set_accepting(worker, worker.may_accept)


def _is_at_work(worker: WorkerState) -> bool:
    """A command that was cancelled still has its grace period."""
    stopping = (slot.runs.get(run) for slot in worker.slots for run in slot.stops)
    return worker.is_busy or any(task and task.options.is_program for task in stopping)
