"""How long a kind of task is expected to take, from this run's timings and earlier runs'."""

import math
from typing import NamedTuple

from tidemill.adaptive.history import History, KindHistory
from tidemill.scheduler.core.durations import Kind

USUAL_SPREAD = 0.3  # The deviation of a kind's durations, as a share of their mean.
_TIMINGS_FOR_SPREAD = 4  # With this many, their own deviation counts as much as that.
_TELLING_TIMINGS, _FAR_OFF = 3, 3.0  # So many overrule history, if they differ by this factor.
_LEAST_TELLING_SECONDS = 0.5  # Shorter tasks say little about how the others have changed.


class Estimate(NamedTuple):
    seconds: float
    deviation: float
    is_timed: bool  # Else it is a guess.


class Estimates:
    def __init__(self, unknown: float) -> None:
        self.unknown = unknown
        self.history = History()
        # With other inputs, all kinds take longer or shorter. These have shown by how much.
        self._compared: dict[str, tuple[Kind, float]] = {}
        self._drift = 1.0

    def review(self) -> None:
        """Call before a round of estimates."""
        logs, weights = 0.0, 0.5  # Until there is evidence, nothing has changed.
        for kind, before in self._compared.values():
            if _is_telling(kind) and not (kind.started and kind.finished < kind.unfinished):
                logs += math.log(max(kind.mean, _LEAST_TELLING_SECONDS) / before)
                weights += 1
        self._drift = math.exp(logs / weights)

    def of(self, kind: Kind, now: float) -> Estimate | None:
        """None if nothing is known of it."""
        prior = self._prior(kind)
        if prior is None:
            if kind.is_unseen:
                return None
            return _with_spread(kind, kind.revised(now, self.unknown), USUAL_SPREAD)
        seconds, spread = prior.seconds * self._drift, prior.deviation / (prior.seconds or 1)
        if not kind.finished:
            return Estimate(seconds, spread * seconds, prior.is_current(kind))
        measured = kind.revised(now, self.unknown)
        least, most = seconds / _FAR_OFF - spread * seconds, seconds * _FAR_OFF * (1 + spread)
        is_far_off = _is_telling(kind) and not least < measured < most
        if is_far_off or not prior.is_current(kind):
            return _with_spread(kind, measured, USUAL_SPREAD)
        # The quickest end first, so history has a say for as long as most of them still run.
        share = kind.finished / (kind.finished + _TELLING_TIMINGS + len(kind.started))
        return _with_spread(kind, seconds + share * (measured - seconds), spread)

    def peak_memory(self, kind: Kind) -> float:
        prior = self.history.kinds.get(kind.name)
        is_current = prior and not kind.finished and prior.is_current(kind)
        return max(kind.peak_memory, prior.peak_memory if prior and is_current else 0)

    def _prior(self, kind: Kind) -> KindHistory | None:
        """A duration that the user has configured comes first."""
        prior = self.history.kinds.get(kind.name) if kind.configured is None else None
        if prior and prior.seconds > _LEAST_TELLING_SECONDS and prior.is_current(kind):
            self._compared[kind.name] = (kind, prior.seconds)
        return prior


def _is_telling(kind: Kind) -> bool:
    return kind.finished >= (_TELLING_TIMINGS if kind.unfinished else 1)


def _with_spread(kind: Kind, seconds: float, spread: float) -> Estimate:
    share = max(0, kind.finished - 1) / (kind.finished + _TIMINGS_FOR_SPREAD)
    return Estimate(seconds, share * kind.deviation + (1 - share) * spread * seconds, True)
