"""The unfinished graph in outline, as running totals, for looking ahead. No I/O.

A stage is the unfinished tasks that have one kind, one set of needs and one depth: the length of
their longest line of unfinished ancestors when they were submitted. So stages form no cycle.
"""

from collections.abc import Collection

from tidemill.model.resources import Needs
from tidemill.scheduler.durations import Kind


class Stage:
    __slots__ = ("children", "entered", "key", "runnable", "started", "unfinished")

    def __init__(self, kind: Kind, needs: Needs, depth: int) -> None:
        self.key = (kind, needs, depth)
        self.entered = 0
        self.unfinished = 0
        self.runnable = 0  # Queued or running.
        self.started: dict[int, float] = {}  # When its long runs began, oldest first.
        self.children: dict[Stage, int] = {}  # How many dependencies each has had on this one.

    @property
    def kind(self) -> Kind:
        return self.key[0]

    @property
    def needs(self) -> Needs:
        return self.key[1]

    @property
    def depth(self) -> int:
        return self.key[2]


NO_STAGE = Stage(Kind("", None), (), 0)  # That of every task which is not on its way.


class Stages:
    def __init__(self) -> None:
        self.open: dict[tuple[Kind, Needs, int], Stage] = {}
        self.active: dict[Stage, None] = {}  # Those with runnable tasks.
        self.entered = self.left = 0
        self.rounds = 0  # How often work has come when there was none.

    @property
    def unfinished(self) -> int:
        return self.entered - self.left

    def enter(self, kind: Kind, needs: Needs, parents: Collection[Stage] = ()) -> Stage:
        """Count a task in. ``parents`` has the stage of each of its unfinished dependencies."""
        depth = 0
        for parent in parents:
            if parent.key[2] >= depth:
                depth = parent.key[2] + 1
        stage = self.open.get((kind, needs, depth))
        if stage is None:
            self.rounds += not self.open
            stage = Stage(kind, needs, depth)
            self.open[stage.key] = stage
        self.entered += 1
        stage.entered += 1
        stage.unfinished += 1
        kind.unfinished += 1
        for parent in parents:
            parent.children[stage] = parent.children.get(stage, 0) + 1
        return stage

    def leave(self, stage: Stage) -> None:
        self.left += 1
        stage.key[0].unfinished -= 1
        stage.unfinished -= 1
        if not stage.unfinished:
            del self.open[stage.key]
            stage.children.clear()

    def count(self, stage: Stage, change: int) -> None:
        """Note that a task became runnable (+1) or stopped being so (-1)."""
        if not stage.runnable:
            self.active[stage] = None
        stage.runnable += change
        if not stage.runnable:
            del self.active[stage]
