"""Why a pool has the workers that it has, in plain sentences: the answer, then the numbers."""

import math
from collections.abc import Hashable, Set

from tidemill.adaptive.diagnosis import Diagnosis, Limit, Load, Need, Trend, diagnose
from tidemill.adaptive.limits.budget import Budget, format_budget
from tidemill.adaptive.pools import PoolView, candidates
from tidemill.adaptive.sizing.planner import Planner
from tidemill.adaptive.sizing.resize_rule import Decision, Shrink
from tidemill.adaptive.sizing.scaler import PoolScaler
from tidemill.config.units import format_duration
from tidemill.model.resources import Needs, deadline_of, describe_needs, fits
from tidemill.model.wording import about, are, counted, roughly, sentence

_NOTABLE_SECONDS = 1.0  # A shorter wait for a worker explains nothing.


def describe_size(found: Diagnosis, now: float) -> list[str]:
    live, size = found.pool.live, found.size
    match found.trend:
        case Trend.GROWING:
            change = f"Growing from {live:,} to" if live else "Starting"
            return _with_reasons(f"{change} {_workers(size)}", found, now)
        case Trend.STEADY if not size:
            return _describe_empty(found)
        case Trend.STEADY:
            return _describe_steady(found, now)
        case Trend.SHRINKING:
            change = f"Shrinking from {live:,} to {_workers(size)}"
            if size >= live:
                change = f"Withdrawing the request for {_workers(found.pool.planned - size)}"
            return [f"{change}, because {why_fewer(found)}."]
        case Trend.KEEPING_IDLE | Trend.KEEPING_REQUESTS:
            return _describe_keeping(found, now)
        case Trend.KEEPING_RESULTS:
            return [
                f"Keeping {counted(found.kept, 'idle worker')} to hold results that have nowhere "
                "else to go, or actors.",
                "Release their futures. If the results can be pickled, you can also raise the "
                "setting scheduler.spill-quota.",
            ]


def describe_shortfall(found: Diagnosis, subject: str, now: float) -> list[str]:
    """In place of ``describe_size``, after saying what keeps the missing workers away."""
    live = found.pool.live
    has = (
        f"has {_workers(live)} and wants {found.size:,}"
        if live
        else f"wants {_workers(found.size)}"
    )
    return _with_reasons(f"{subject} {has}", found, now)


def describe_scaler(scaler: PoolScaler, now: float) -> list[str]:
    """For a cluster that runs its jobs itself, so that only the target is known."""
    found = diagnose(scaler, now, afresh=True)
    if not found.size:
        return [f"Asking for no workers, because {why_fewer(found)}."]
    return _with_reasons(f"Asking for {_workers(found.size)}", found, now)


def describe_decision(
    scaler: PoolScaler, decision: Decision, arrived: Set[Hashable], now: float
) -> str:
    """Only the reason, since the history shows the change beside it."""
    found = diagnose(scaler, now, afresh=False)
    if not isinstance(decision, Shrink):
        return " ".join([sentence(_why_more(found)), *_describe_growth(found, now)])
    lines = [sentence(why_fewer(found))]
    if requests := sum(name not in arrived for name in decision.names):
        lines.append(f"The request for {_workers(requests)} that had not started is withdrawn.")
    return " ".join(lines)


def describe_budget(budget: Budget) -> str:
    used = format_budget(budget.used) if round(budget.used) else "none"
    earlier = ", with earlier runs in its run directory," * (budget.earlier > 0)
    return f"The cluster{earlier} has used {used} of its budget of {format_budget(budget.limit)}."


def describe_fallback(planner: Planner, pool: PoolView) -> list[str]:
    others = {
        other.name: None
        for needs in (planner.shapes() if pool.is_starved else ())
        if pool in planner.owners(needs)
        for fitting in [candidates(planner.pools.values(), needs)]
        for other in fitting[fitting.index(pool) + 1 :][:1]
    }
    if not others:
        return []
    why = f", because its jobs did not start within {roughly(pool.seconds_of_patience)}"
    names = " and ".join(map(repr, others))
    return [f"Its work falls back to {names}{'' if pool.has_stopped else why}."]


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


def _describe_empty(found: Diagnosis) -> list[str]:
    lines = [f"No workers, because {why_fewer(found)}."]
    if found.need is Need.NOTHING and not found.load.waiting and found.pool.ceiling:
        most = found.pool.ceiling
        up_to = f", up to the maximum of {most:,.0f}" if most < math.inf else ""
        return [*lines, f"Workers start when tasks need them{up_to}."]
    return [*lines, *_describe_load(found.load), *_describe_remedy(found)]


def _describe_steady(found: Diagnosis, now: float) -> list[str]:
    workers, load = _workers(found.size), found.load
    if found.need is Need.NAMED_WORKER:
        return [
            f"Keeping {workers}, because {_why_more(found)}.",
            "Start the worker that was asked for, or cancel those tasks.",
        ]
    if found.limit is not None:
        answer = {
            Limit.MAXIMUM: f"At the maximum of {workers}.",
            Limit.BUDGET: f"Limited to {workers} by what is left of the budget.",
            Limit.MACHINE: f"Limited to {workers} by this machine's cores and memory.",
        }[found.limit]
        return [answer, _describe_unmet(found), *_describe_remedy(found)]
    if found.need is Need.FIXED:
        return [f"Fixed at {workers}.", *_describe_load(load), *_describe_remedy(found)]
    if found.need is Need.MINIMUM and found.size - found.asked < found.pool.per_job:
        tasks = [sentence(_idle(found))] if _has_no_tasks(found) else _describe_load(load)
        return [f"At the minimum of {workers}.", *tasks]
    if found.need is Need.TASKS and found.size >= found.pool.ceiling:
        return [f"At the maximum of {workers}.", *_describe_load(load)]
    if found.need is Need.TASKS or found.size - found.asked >= found.pool.per_job:
        return [f"Steady at {workers}, {_why_enough(found)}.", *_describe_arrival(found, now)]
    lines = [f"Keeping {workers}, because {_why_more(found)}."]
    return lines + _describe_reservation(found, now) + _describe_arrival(found, now)


def _describe_keeping(found: Diagnosis, now: float) -> list[str]:
    pool, left = found.pool, about(found.kept_seconds)
    if found.trend is Trend.KEEPING_REQUESTS:
        return [
            f"Keeping a place in the queue for {_workers(found.kept)}, in case more tasks come.",
            f"Otherwise the request is withdrawn in {left}.",
            *_describe_load(found.load),
        ]
    among = f" of {pool.live:,}" if found.kept < pool.live else ""
    lines = [
        f"Keeping {counted(found.kept, 'idle worker')}{among}, in case more tasks come.",
        f"Otherwise {'it leaves' if found.kept == 1 else 'they start to leave'} in {left}.",
    ]
    if found.scaler and found.scaler.settings.wait_count is None:
        lines += _describe_wait(pool, now)
    return lines


def _with_reasons(change: str, found: Diagnosis, now: float) -> list[str]:
    return [f"{change}, because {_why_more(found)}.", *_describe_growth(found, now)]


def _describe_growth(found: Diagnosis, now: float) -> list[str]:
    lines = _describe_reservation(found, now)
    if found.limit is not None:
        limit = {
            Limit.MAXIMUM: f"the maximum is {found.size:,}",
            Limit.BUDGET: f"what is left of the budget pays for only {found.size:,}",
            Limit.MACHINE: f"this machine has room for only {found.size:,} so far",
        }[found.limit]
        is_work = found.need in (Need.TASKS, Need.COMING_TASKS)
        lines.append(
            f"The work could use more workers, but {limit}." if is_work else sentence(limit)
        )
    elif found.advice and found.advice.is_staged:
        lines.append("The work has not been timed yet. More will follow unless it proves quick.")
    elif found.need is Need.TASKS and found.load.seconds is None:
        lines.append("The work has not been timed yet, so this number is a first guess.")
    elif found.need is Need.TASKS and (target := _target_duration(found)):
        lines.append(f"The aim is to finish the work in {target}.")
    return lines


def _why_more(found: Diagnosis) -> str:
    asked, load = found.asked, found.load
    match found.need:
        case Need.FIXED:
            return f"the size is fixed at {asked:,}"
        case Need.MINIMUM:
            return f"the minimum is {asked:,}"
        case Need.RESERVATION:
            return f"reserve() asked for {asked:,}"
        case Need.OVERRIDE:
            assert found.scaler is not None
            return f"{found.scaler.overruled_by} asks for {asked:,}"
        case Need.DEADLINE:
            return f"tasks with a deadline need {_workers(asked)}"
        case Need.RESULTS:
            return "Dask keeps results only on workers"
        case Need.MEMORY:
            return "the workers are short of memory"
        case Need.NAMED_WORKER:
            return f"{are(load.waiting, 'task')} waiting for a named worker that is not connected"
        case Need.COMING_TASKS:
            return _coming(found)
        case Need.TASKS | Need.NOTHING:
            if load.waiting:
                return f"{are(load.waiting, 'task')} waiting{_work_in(load)}"
            return f"{are(load.running, 'task')} running" if load.running else "tasks have come"


def why_fewer(found: Diagnosis) -> str:
    """Why the pool shrinks or has no workers, to follow "because"."""
    load, scaler = found.load, found.scaler
    if found.limit is Limit.BUDGET:
        return "too little of the budget is left"
    if scaler and scaler.settings.maximum < max(1, found.asked, found.pool.planned):
        return f"the maximum is {_workers(int(scaler.settings.maximum))}"
    if scaler and scaler.planner.sharers(found.pool).after:
        return "another pool has taken over its work"
    if found.need is Need.MINIMUM and _has_no_tasks(found):
        return f"{_idle(found)} and {_why_more(found)}"
    if found.need not in (Need.NOTHING, Need.TASKS, Need.NAMED_WORKER, Need.COMING_TASKS):
        return _why_more(found)
    if found.asked:
        return f"the remaining work needs only {_workers(found.asked)}"
    return "other pools run its tasks" if load.running + load.waiting else _idle(found)


def _why_enough(found: Diagnosis) -> str:
    load, advice = found.load, found.advice
    if not load.waiting:
        tasks = counted(load.running, "running task") if load.running else "tasks in progress"
        return f"which is enough for the {tasks}"
    tasks = f"the {counted(load.waiting, 'waiting task')}{_work_in(load)}"
    if target := _target_duration(found):
        return f"which is enough to finish {tasks} in {target}"
    if advice and advice.on_arrival.peak > found.size and load.seconds is not None:
        return f"because {tasks} should start soon, and another job would cost more than it saves"
    if load.seconds is None:
        return f"until it is known how long {tasks} will take"
    return f"because {tasks} would leave too little for a new worker to do"


def _has_no_tasks(found: Diagnosis) -> bool:
    return not (found.load.running or found.load.waiting or found.pool.promised)


def _idle(found: Diagnosis) -> str:
    planner = found.scaler.planner if found.scaler else None
    if planner is None or not planner.stages.unfinished:
        return "there are no tasks to run"
    return "no task needs this pool now" if len(planner.pools) > 1 else "no task can start now"


def _coming(found: Diagnosis) -> str:
    coming = found.advice.coming if found.advice else None
    if coming is not None:
        tasks = counted(coming.tasks, "task")
        return f"{tasks}, mainly {coming.name!r}, should be ready to run in {about(coming.seconds)}"
    return "more tasks may be ready to run soon, once their inputs are done"


def _describe_unmet(found: Diagnosis) -> str:
    load = found.load
    if found.need not in (Need.TASKS, Need.COMING_TASKS):
        return f"There would be more, because {_why_more(found)}."
    if load.waiting:
        return f"The {counted(load.waiting, 'waiting task')}{_work_in(load)} could use more."
    if found.need is Need.COMING_TASKS:
        return "Tasks that still wait for their inputs could use more."
    return "The work so far could have used more."


def _describe_remedy(found: Diagnosis) -> list[str]:
    if found.need is Need.FIXED:
        return ["Call cluster.scale(n) or cluster.adapt() to change the size."]
    if found.limit is Limit.BUDGET and not found.size:
        budget = found.scaler.planner.budget if found.scaler else None
        which = "larger" if budget and budget.earlier else "new"
        return [f"Call cluster.adapt() with a {which} budget to go on."]
    return ["Set a maximum to choose the limit yourself."] * (found.limit is Limit.MACHINE)


def _describe_load(load: Load) -> list[str]:
    if not load.waiting:
        return [f"{are(load.running, 'task')} running."] if load.running else []
    if not load.running:
        return [f"{are(load.waiting, 'task')} waiting{_work_in(load)}."]
    waiting = f"{load.waiting:,} {'is' if load.waiting == 1 else 'are'} waiting{_work_in(load)}"
    return [f"{are(load.running, 'task')} running, and {waiting}."]


def _describe_reservation(found: Diagnosis, now: float) -> list[str]:
    reservation = found.scaler and found.scaler.reservation
    if found.need is not Need.RESERVATION or not reservation:
        return []
    return [f"The reservation ends when tasks come, or in {about(reservation.until - now)}."]


def _describe_arrival(found: Diagnosis, now: float) -> list[str]:
    """How long a worker takes to come, where that is why there are no more and no fewer."""
    is_reason = found.need is Need.COMING_TASKS or (found.need is Need.TASKS and found.load.waiting)
    return _describe_wait(found.pool, now) if is_reason and found.advice else []


def _describe_wait(pool: PoolView, now: float) -> list[str]:
    arrivals = pool.arrivals
    if not arrivals.is_measured or (seconds := arrivals.cost(now)) < _NOTABLE_SECONDS:
        return []
    imports = " and import its modules" * (arrivals.import_seconds >= _NOTABLE_SECONDS)
    return [f"A new worker takes {about(seconds)} to start{imports}."]


def _target_duration(found: Diagnosis) -> str:
    seconds = found.scaler.settings.target_duration if found.scaler else None
    return "" if seconds is None else f"the target_duration of {format_duration(seconds)}"


def _work_in(load: Load) -> str:
    return "" if load.seconds is None else f" ({about(load.seconds)} of work)"


def _workers(number: int) -> str:
    return counted(number, "worker")
