"""Why a pool has the workers that it has, in plain sentences."""

import math
from collections.abc import Hashable, Sequence, Set

from tidemill.adaptive.demand.lookahead import Advice
from tidemill.adaptive.limits.budget import format_budget
from tidemill.adaptive.pools import PoolView, candidates
from tidemill.adaptive.sizing.planner import Planner
from tidemill.adaptive.sizing.resize_rule import Decision, Shrink
from tidemill.adaptive.sizing.scaler import PoolScaler
from tidemill.config.units import format_duration
from tidemill.model.resources import Needs, deadline_of, describe_needs, fits
from tidemill.model.wording import counted
from tidemill.scheduler.core.demand import round_up


def describe_size(pool: PoolView, now: float, *, named: bool) -> list[str]:
    subject = f"The pool {pool.name!r}" if named else "The cluster"
    text = f"{subject} has {counted(pool.live, 'worker')}"
    if (coming := pool.planned - pool.live) > 0:
        text += f" and waits for {coming} more"
        if pool.arrivals.pending:
            text += f", asked for {format_duration(pool.arrivals.longest_pending(now))} ago"
    return [f"{text}."]


def describe_advice(advice: Advice, pool: PoolView) -> list[str]:
    present, later, ahead = advice.now, advice.on_arrival, advice.ahead
    if present.tasks:
        work = format_duration(present.seconds)
        lines = [f"{counted(present.tasks, 'task')} can run now, with about {work} of work left."]
    else:
        lines = ["No task can run now."]
    if not ahead.tasks:
        return lines
    lines.append(_describe_cost(pool, advice.cost))
    wanted = round_up(later.sure_workers)
    if later.tasks and wanted:
        lines.append(
            f"By then {counted(later.tasks, 'task')} should be runnable, most of all "
            f"{later.widest!r}, with {format_duration(later.seconds)} of work. That gives "
            f"{counted(wanted, 'worker')} up to {format_duration(advice.target_seconds)} each."
        )
    else:
        lines.append("By then no work is sure to be left for another worker.")
    if advice.bet > wanted:
        lines.append(
            f"Tasks that have not been timed yet could use {counted(advice.bet, 'worker')}, "
            "and timing them before asking would cost a second wait."
        )
    if advice.spared:
        lines.append(
            f"No job is asked for the last {counted(advice.spared, 'worker')}: it would be partly "
            "idle, and their tasks should get a slot soon."
        )
    if ahead.when and min(round_up(ahead.workers), pool.planned) > max(wanted, advice.bet):
        lines.append(
            f"Workers are kept for {counted(ahead.tasks, 'task')}, most of all {ahead.widest!r}, "
            f"expected in {format_duration(ahead.when)}: too soon to replace them."
        )
    return lines


def describe_scaler(scaler: PoolScaler, now: float, afresh: bool = True) -> list[str]:
    """For the target as it is now, or else as the last step found it."""
    lines = _describe_target(scaler, now, afresh)
    if surplus := scaler.rule.surplus:
        due = format_duration(scaler.rule.next_due * scaler.settings.interval)
        lines.append(f"Unless work comes, {counted(surplus, 'worker')} will go, from {due} on.")
    return lines


def describe_decision(
    scaler: PoolScaler, decision: Decision, arrived: Set[Hashable], now: float
) -> str:
    leaving = _describe_leaving(decision.names, arrived) if isinstance(decision, Shrink) else []
    return " ".join([*_describe_target(scaler, now, afresh=False), *leaving])


def _describe_target(scaler: PoolScaler, now: float, afresh: bool) -> list[str]:
    if scaler.overruled_by:
        limits = _describe_limits(scaler, scaler.last_wanted, now)
        return [f"{scaler.overruled_by} sets the size.", *limits]
    target, lines = scaler.work_target(now) if afresh else scaler.last_wanted, []
    if (seconds := scaler.settings.target_duration) is not None:
        lines.append(f"The runnable tasks are to be done in {format_duration(seconds)}.")
    elif advice := scaler.advice:
        lines += describe_advice(advice, scaler.pool)
        if target < advice.target:
            lines.append("With no maximum, it grows only as far as the machine has room.")
    if promised := scaler.pool.promised:
        lines.append(f"Tasks with a deadline are booked on {counted(promised, 'worker')}.")
    return [*lines, *_describe_limits(scaler, target, now)]


def _describe_limits(scaler: PoolScaler, target: int, now: float) -> list[str]:
    """What stands between the work's ``target`` and the plan."""
    minimum, maximum = scaler.settings.minimum, scaler.settings.maximum
    lines = [f"The work calls for {counted(target, 'worker')}."]
    if target > maximum:
        lines.append(f"The maximum is {maximum:g}.")
    elif target < minimum:
        lines.append(f"The minimum is {minimum}.")
    if reservation := scaler.reservation:
        workers = counted(reservation.workers, "worker")
        left = format_duration(max(0.0, reservation.until - now))
        lines.append(f"{workers} will stay reserved until work comes, for {left} at most.")
    affordable = scaler.planner.affordable(scaler.pool, now)
    lines += describe_budget(scaler.planner, affordable, max(minimum, min(target, maximum)))
    return lines


def _describe_leaving(names: Sequence[Hashable], arrived: Set[Hashable]) -> list[str]:
    live = sum(name in arrived for name in names)
    lines = [f"It withdraws {counted(len(names) - live, 'request')}."] if live < len(names) else []
    return [*lines, f"It lets {counted(live, 'worker')} go."] if live else lines


def describe_budget(planner: Planner, affordable: float, wanted: float = math.inf) -> list[str]:
    budget = planner.budget
    if budget is None:
        return []
    text = f"Of the budget of {format_budget(budget.limit)}, {format_budget(budget.used)} are used."
    if not affordable and wanted:
        text += " The rest pays for no worker, so tasks wait. Call adapt() with a new budget."
    elif affordable < wanted:
        text += f" The rest pays for {counted(int(affordable), 'worker')} at most."
    return [text]


def describe_fallback(planner: Planner, pool: PoolView) -> list[str]:
    if not pool.is_starved:
        return []
    others = {
        other.name: None
        for needs in planner.shapes()
        if pool in planner.owners(needs)
        for fitting in [candidates(planner.pools.values(), needs)]
        for other in fitting[fitting.index(pool) + 1 :][:1]
    }
    patience = format_duration(pool.seconds_of_patience)
    why = "It has stopped" if pool.has_stopped else f"Its jobs did not start within {patience}"
    names = " and ".join(map(repr, others))
    return [f"{why}, so its work falls back to {names}."] if others else []


def describe_lack_of_room(planner: Planner, needs: Needs) -> list[str]:
    """If the only pools whose workers would suit such tasks may not have enough of them."""
    if deadline_of(needs) or planner.owners(needs):
        return []
    return [
        f"The pool {pool.name!r} could run tasks that need {describe_needs(needs)}, but its "
        f"maximum is {pool.ceiling:g}. Raise that, or add a pool."
        for pool in planner.pools.values()
        if pool.offer and pool.ceiling < math.inf and fits(needs, pool.offer)
    ]


def _describe_cost(pool: PoolView, cost: float) -> str:
    arrivals = pool.arrivals
    text = f"A new worker takes {format_duration(cost)} to be of use"
    if arrivals.import_seconds:
        text += f", {format_duration(arrivals.import_seconds)} of it for imports"
    return text + ("." if arrivals.is_measured else ", or more: none has come yet.")
