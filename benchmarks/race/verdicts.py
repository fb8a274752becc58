"""Judges Tidemill's worst variant against the bars, and against every peer."""

import math
from dataclasses import dataclass
from enum import StrEnum

from benchmarks.race.results import Results
from benchmarks.race.rows import Bar, Ceiling, Row
from benchmarks.race.systems import SUBJECT


class Outcome(StrEnum):
    MET = "met"
    MISSED = "missed"
    NOT_JUDGED = "not judged"


@dataclass(frozen=True)
class Verdict:
    row: Row
    bar: Bar
    outcome: Outcome
    reached: float | None = None
    """The lead over the peer, or for a ceiling Tidemill's own value."""


@dataclass(frozen=True)
class Loss:
    row: Row
    peer: str
    peer_lead: float


def lead(row: Row, value: float, other: float) -> float:
    """Return how many times better `value` is than `other`."""
    above, below = (value, other) if row.higher_is_better else (other, value)
    if above == below:
        return 1.0
    if below <= 0:  # Memory growth can be too small to see.
        return math.inf if above > below else 0.0
    return above / below


def judge(results: Results) -> list[Verdict]:
    """Return a verdict for each bar whose systems all took part."""
    present = {system.name for system in results.systems}
    return [
        _judge_bar(results, row, bar)
        for row in results.rows
        for bar in row.bars
        if SUBJECT in present and (isinstance(bar, Ceiling) or bar.peer in present)
    ]


def _judge_bar(results: Results, row: Row, bar: Bar) -> Verdict:
    ours = results.worst(row, SUBJECT)
    if ours is None:
        return Verdict(row, bar, Outcome.MISSED)
    if isinstance(bar, Ceiling):
        reached, met = ours.median, ours.median <= bar.limit
    elif theirs := results.worst(row, bar.peer):
        reached = lead(row, ours.median, theirs.median)
        met = reached >= bar.factor
    else:
        return Verdict(row, bar, Outcome.NOT_JUDGED)
    return Verdict(row, bar, Outcome.MET if met else Outcome.MISSED, reached)


def find_losses(results: Results) -> list[Loss]:
    losses = []
    for row in results.rows:
        ours = results.worst(row, SUBJECT)
        for peer in results.systems:
            theirs = results.worst(row, peer.name)
            if ours and theirs and (peer_lead := lead(row, theirs.median, ours.median)) > 1:
                losses.append(Loss(row, peer.name, peer_lead))
    return losses


def passed(results: Results) -> bool:
    """Whether every trial gave a result and every bar was met."""
    all_ran = all(sample.value is not None for sample in results.samples)
    return all_ran and all(verdict.outcome is Outcome.MET for verdict in judge(results))
