"""Nodes whose job will end: which tasks still fit, and when to leave. No I/O and no clock."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from tidemill.model.notice import notice_for
from tidemill.model.resources import OUTLASTS
from tidemill.scheduler.core.durations import Durations, Kind
from tidemill.scheduler.core.entities import Constraint, Node, Task, WorkerState

# The last part of a job is kept for handing results over.
_MARGIN = 0.03
_MARGIN_SECONDS = (5.0, 300.0)
_LARGEST_MARGIN = 0.1
# Stored results add to that, up to this share of the job.
_HAND_OVER_BYTES_PER_SECOND = 100e6
_HAND_OVER_SECONDS_EACH = 0.002
_LONGEST_HAND_OVER = 0.25
_CAUTION = 1.1
_NOTICES_TO_START = 1.5  # With less of its job left, a restartable command would get nowhere.
# For this share of its life a node is fresh: no other would give a task much more time.
_FRESH = 0.1
_CLOCK_JITTER_SECONDS = 1.5


def hand_over_seconds(node: Node) -> float:
    return node.nbytes / _HAND_OVER_BYTES_PER_SECOND + len(node.blobs) * _HAND_OVER_SECONDS_EACH


class JobTerms(NamedTuple):
    walltime: float
    ends: float
    longest_stay: float = math.inf  # Of each of its nodes, from when that joins.
    is_shortened: bool = False  # It has asked for less than the walltime, which others may have.


@dataclass
class Lifetime:
    joined: float
    ends: float
    hand_over: float = 0.0  # Seconds, for the results that the node stores.
    announced: float = math.inf  # The ``kill_at`` that its supervisor knows of.
    whole: float = 0.0  # If its job was shortened: how long one would last that is not.

    @property
    def margin(self) -> float:
        life, (least, most) = self.ends - self.joined, _MARGIN_SECONDS
        basic = min(max(_MARGIN * life, least), most, _LARGEST_MARGIN * life)
        return basic + min(self.hand_over, _LONGEST_HAND_OVER * life)

    @property
    def last_task_ends(self) -> float:
        return self.ends - self.margin

    @property
    def cut_off(self) -> float:
        """When tasks that have overrun are abandoned, to save the finished results."""
        return self.ends - self.margin / 2

    @property
    def kill_at(self) -> float:
        """When commands that were signalled must have exited."""
        return self.ends - self.margin / 4

    def notice(self, asked: float | None, grace: float) -> float:
        return notice_for(asked, grace, self.kill_at - self.joined)

    def is_fresh(self, when: float) -> bool:
        is_early = when - self.joined <= _FRESH * (self.last_task_ends - self.joined)
        return is_early and not self.whole


class Lifetimes:
    def __init__(self, durations: Durations) -> None:
        self._durations = durations
        self.of: dict[Node, Lifetime] = {}
        self.now = 0.0
        self._longest = 0.0

    def set(self, node: Node, ends: float, nodes: Iterable[Node], whole: float = 0.0) -> None:
        self.of[node] = Lifetime(self._joined(node), ends, hand_over_seconds(node), whole=whole)
        self.measure(nodes)

    def follow(self, node: Node, terms: JobTerms, nodes: Iterable[Node]) -> None:
        known = self.of.get(node)
        ends = min(terms.ends, self._joined(node) + terms.longest_stay)
        if ends == math.inf:
            self.of.pop(node, None)
        elif known is None or abs(known.ends - ends) > _CLOCK_JITTER_SECONDS:
            whole = min(terms.walltime, terms.longest_stay) if terms.is_shortened else 0.0
            self.set(node, ends, nodes, whole if ends == terms.ends else 0.0)

    def _joined(self, node: Node) -> float:
        if node in self.of:
            return self.of[node].joined
        return self.now if node.joined is None else node.joined

    def measure(self, nodes: Iterable[Node]) -> None:
        lives = map(self.of.get, nodes)
        usual = (Lifetime(0.0, life.whole) if life and life.whole else life for life in lives)
        spans = (life.last_task_ends - life.joined if life else math.inf for life in usual)
        self._longest = max(spans, default=0.0)

    def has_time(self, worker: WorkerState, task: Task) -> bool:
        options = task.options
        return self.has_time_for(worker, options.constraint, task.kind, options.is_program)

    def has_time_for(
        self, worker: WorkerState, constraint: Constraint, kind: Kind, is_program: bool = False
    ) -> bool:
        life = self.of.get(worker.node)
        if life is None:
            return True
        left, needs, lost = life.last_task_ends - self.now, dict(constraint.needs), 0.0
        if is_program or constraint.notice is not None:
            notice = life.notice(constraint.notice, worker.node.grace)
            if constraint.notice is not None:
                return left > 0 and life.kill_at - self.now >= _NOTICES_TO_START * notice
            lost = max(0.0, life.last_task_ends - (life.kill_at - notice))
        # A job that was shortened for other work is no place for a task that may take any time.
        is_known = not life.whole or "walltime" in needs or self._durations.is_foreseen(kind, left)
        if constraint.needs_whole_job or not is_known:
            needed = math.inf
        else:
            usual = _CAUTION * self._durations.cautious(kind, self.now) / worker.speed
            needed = needs.get("walltime") or max(usual, needs.get(OUTLASTS, 0.0))
        # A task that seems too long for any job still gets the best chance that there is.
        return left - lost >= min(needed, (1 - _FRESH) * (self._longest - lost))
