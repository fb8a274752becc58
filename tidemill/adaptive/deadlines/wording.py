"""A deadline's plan and bill, in plain sentences."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime

from tidemill.adaptive.deadlines.commitments import Commitment
from tidemill.model.wording import about, counted, roughly
from tidemill.scheduler.core.deadlines import Deadline

_NAMES_SHOWN = 3


def _due(left: float) -> str:
    return f"is in {roughly(left)}" if left > 0 else f"was {roughly(-left)} ago"


def describe_miss(left: float, soonest: float) -> str:
    return (
        f"The deadline cannot be met: it {_due(left)}, and the work needs "
        f"{about(soonest)} more. It runs as fast as it can, whatever the price. "
        "To finish sooner, raise a pool's maximum or add a faster pool."
    )


def describe_plan(commitment: Commitment, left: float, unix_now: float) -> list[str]:
    table = commitment.timetable
    unfinished = counted(commitment.unfinished, "unfinished task")
    if commitment.soonest is not None:
        lines = [describe_miss(left, commitment.soonest)]
    elif commitment.homeless:
        lines = [
            f"The deadline {_due(left)}, but no pool can run {commitment.homeless:,} of its "
            f"{unfinished}: those that fit have stopped, or have no workers or budget to give."
        ]
    elif commitment.untimed:
        lines = [
            f"It is too early to say whether the deadline will be met: it {_due(left)}, and some "
            f"of the work has not been timed yet ({unfinished})."
        ]
    else:
        lines = [
            f"The deadline should be met: it {_due(left)}, and the {unfinished} should be done "
            f"in {about(table.finish)}."
        ]
        lines += ["That is tight, so the work runs as fast as it can."] * table.is_hurried
    tasks, starts = Counter[str](), dict[str, tuple[float, bool]]()
    for booking in table.bookings:
        name, start = booking.venue.name, (booking.start, table.defers(booking))
        tasks[name] += booking.tasks
        starts[name] = min(start, starts.get(name, start))
    for name, count in tasks.items():
        seconds, is_deferred = starts[name]
        clock = datetime.fromtimestamp(unix_now + seconds + 0.5).strftime("%a %H:%M")
        when = f", from {clock}, when it is cheaper" * is_deferred
        lines.append(f"{counted(count, 'more task')} will run on the pool {name!r}{when}.")
    if commitment.untimed:
        names = ", ".join(map(repr, commitment.untimed[:_NAMES_SHOWN]))
        lines.append(f"Nothing waits for a cheaper hour until {names} has been timed.")
    elif tasks and table.cost:
        lines.append(f"That should cost {table.cost:.4g}.")
    return lines


def describe_handover(count: int, left: float, is_all: bool) -> str:
    tasks = counted(count, "unfinished task" if is_all else "further task")
    if is_all:
        return f"The deadline {_due(left)}, and a nearer one has taken over its {tasks}."
    return f"A nearer deadline has taken over {tasks}."


def describe_outcome(deadline: Deadline, early: float) -> str:
    verb = "was" if deadline.cancelled == 1 else "were"
    cancelled = f"{counted(deadline.cancelled, 'task')} {verb} cancelled or released"
    if deadline.last_was_cancelled:
        ended = f"{deadline.ended:,}" if deadline.ended else "none"
        return f"Nothing is left to run: {cancelled}, and {ended} ended."
    side = "before" if early >= 0 else "after"
    last = f"The last task ended {roughly(abs(early))} {side} its deadline."
    return f"{last} Before that, {cancelled}." if deadline.cancelled else last


def describe_bill(pools: Mapping[str, tuple[float, float]]) -> list[str]:
    """For each pool, its core-seconds and their cost."""
    total = sum(cost for _, cost in pools.values())
    parts = ", ".join(
        f"{cost:.4g} for " * bool(total) + f"{core_seconds:,.1f} core-seconds on {name!r}"
        for name, (core_seconds, cost) in pools.items()
        if core_seconds
    )
    if total:
        return [f"The bill so far is {total:.4g}: {parts}."]
    return [f"So far it has taken {parts}."] if parts else []
