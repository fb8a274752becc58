"""Which stages should start first, so that the critical path is not left for last."""

from collections.abc import Sequence

from tidemill.adaptive.demand.outline import Work
from tidemill.adaptive.demand.profile import expected_maximum
from tidemill.scheduler.core.stages import Outlook, Stage

_LONG_SECONDS = 1.0  # Quicker tasks keep the order that frees memory soonest.
_CRITICAL = 0.2  # A path of this share of all the time that is left.


def outlooks(works: Sequence[Work], workers: float) -> dict[Stage, Outlook]:
    """While there is much more work than any path is long, no stage is put first."""
    after, paths, total = dict.fromkeys(works, 0.0), dict[Work, float](), 0.0
    for work in reversed(works):
        tasks = work.runnable + work.blocked
        paths[work] = after[work] + work.seconds + work.deviation * expected_maximum(tasks)
        total += tasks * work.share * work.seconds
        for parent, _ in work.parents:
            after[parent] = max(after[parent], paths[work])
    if all(work.seconds < _LONG_SECONDS for work in works):
        return dict.fromkeys((work.stage for work in works), Outlook())
    left = max(total / max(1.0, workers), *paths.values())
    critical = sorted((w for w in paths if paths[w] >= _CRITICAL * left), key=paths.__getitem__)
    ranks = {work: rank for rank, work in enumerate(critical, start=1)}
    return {
        work.stage: Outlook(ranks.get(work, 0), work.seconds * (work.seconds >= _LONG_SECONDS))
        for work in paths
    }
