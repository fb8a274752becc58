"""The unfinished graph in outline, as running totals, for looking ahead. No I/O.

A stage is the unfinished tasks that have one kind, one set of needs and one depth: the length of
their longest line of unfinished ancestors when they were submitted. So stages form no cycle.

Every task may have a name or needs of its own. So the stages with runnable tasks are also totalled
in bands that the same pools can run, and a sample of each band stands for the rest of it.
"""

import bisect
import itertools
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import NamedTuple

from tidemill.model.resources import MARKS, OUTLASTS, Needs, Offer
from tidemill.scheduler.core.durations import Kind

_MOST_SAMPLED = 400
_COUNTED_EXACTLY = ("cores", "ranks", OUTLASTS, *MARKS)
_PRIORITY_FOR_A_RANK = 2.0**-40  # So that it only orders tasks whose priorities are equal.


class Outlook(NamedTuple):
    """What the scaling policy expects of a stage."""

    rank: int = 0  # The higher, the longer the path that it begins. Zero if it is not critical.
    seconds: float = 0.0  # Of each task. Zero if they are quick.


_NO_OUTLOOK = Outlook()


class Stage:
    __slots__ = (
        "band",
        "children",
        "entered",
        "key",
        "outlook",
        "runnable",
        "started",
        "unfinished",
        "urgency",
    )

    def __init__(self, kind: Kind, needs: Needs, depth: int) -> None:
        self.key = (kind, needs, depth)
        self.entered = 0
        self.unfinished = 0
        self.runnable = 0  # Queued or running.
        self.started: dict[int, float] = {}  # When its long runs began, oldest first.
        self.children: dict[Stage, int] = {}  # How many dependencies each has had on this one.
        self.band: Band  # While it has runnable tasks.
        self.outlook = _NO_OUTLOOK
        self.urgency = 0.0  # Added to its tasks' priority.

    def expect(self, outlook: Outlook) -> None:
        self.outlook, self.urgency = outlook, outlook.rank * _PRIORITY_FOR_A_RANK

    @property
    def kind(self) -> Kind:
        return self.key[0]

    @property
    def needs(self) -> Needs:
        return self.key[1]

    @property
    def depth(self) -> int:
        return self.key[2]


class Band:
    __slots__ = ("key", "runnable", "stages")

    def __init__(self, key: Hashable) -> None:
        self.key = key
        self.runnable = 0
        self.stages: dict[Stage, None] = {}


NO_STAGE = Stage(Kind("", None), (), 0)  # That of every task which is not on its way.


class Stages:
    def __init__(self) -> None:
        self.open: dict[tuple[Kind, Needs, int], Stage] = {}
        self.active: dict[Stage, None] = {}  # Those with runnable tasks.
        self.entered = self.left = 0
        self.rounds = 0  # How often work has come when there was none.
        self.on_round: Callable[[bool], None] = lambda _: None  # True as one begins.
        self._bands: dict[Hashable, Band] = {}
        self._limits: dict[str, list[float]] = {}  # The amounts at which bands are divided.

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
            if not self.open:
                self.rounds += 1
                self.on_round(True)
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
            if not self.open:
                self.on_round(False)

    def count(self, stage: Stage, change: int) -> None:
        """Note that a task became runnable (+1) or stopped being so (-1)."""
        if not stage.runnable:
            self.active[stage] = None
            self._join_band(stage)
        band = stage.band
        stage.runnable += change
        band.runnable += change
        if not stage.runnable:
            del self.active[stage], band.stages[stage]
            if not band.stages:
                del self._bands[band.key]

    def sample(self) -> dict[Stage, int]:
        """The first stages with runnable tasks, and how many such tasks each stands for.

        Other threads may ask, so each table is copied in one step.
        """
        if len(self.active) <= _MOST_SAMPLED:
            return {stage: stage.runnable for stage in list(self.active)}
        bands, sample = list(self._bands.values()), dict[Stage, int]()
        for band in bands:
            first = list(itertools.islice(band.stages, -(-_MOST_SAMPLED // len(bands))))
            unseen = max(0, band.runnable - sum(stage.runnable for stage in first))
            for index, stage in enumerate(first):
                sample[stage] = stage.runnable + (unseen + index) // len(first)
        return sample

    def divide_by(self, offers: Iterable[Offer]) -> None:
        """Keep the tasks that fit one of these offers in other bands than those that do not."""
        limits: dict[str, list[float]] = {}
        for name, amount in sorted({pair for offer in offers for pair in offer.items()}):
            limits.setdefault(name, []).append(amount)
        if limits != self._limits:
            self._limits, self._bands = limits, {}
            for stage in self.active:
                self._join_band(stage)

    def _join_band(self, stage: Stage) -> None:
        needs = stage.key[1]
        key = needs and tuple((name, self._grade(name, amount)) for name, amount in needs)
        band = self._bands.get(key)
        if band is None:
            band = self._bands[key] = Band(key)
        stage.band, band.stages[stage] = band, None
        band.runnable += stage.runnable

    def _grade(self, name: str, amount: float) -> float:
        if name in _COUNTED_EXACTLY:
            return amount
        return bisect.bisect_left(self._limits.get(name, ()), amount)
