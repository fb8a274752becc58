"""An independent judge of schedules.

It works from the plain descriptions of the system and the workflows, one task and one hour at a
time, and shares no arithmetic with the planners or the simulation.
"""

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tidemill.geo.plans import TOLERANCE, Outcome, Plan
from tidemill.geo.submissions import Submission
from tidemill.geo.system import System

_LATEST_START = 10 * 366 * 86400  # After the release.


class InvalidSchedule(ValueError):
    """A schedule breaks a rule of the model, or its bill is wrong. The message says how."""


class _Machine(NamedTuple):
    server: int
    centre: int
    speed: float
    watts: float
    prices: Sequence[float]


def check(system: System, submissions: Sequence[Submission], outcome: Outcome) -> float:
    """Check a schedule and sum its bill again, with no arithmetic shared with the planners.

    ``simulate`` does this at the end of every run.

    Parameters
    ----------
    system
        The data centres, from ``load_system``.
    submissions
        The workflows that were planned.
    outcome
        What ``simulate`` returned for them.

    Returns
    -------
    float
        The bill.

    Raises
    ------
    InvalidSchedule
        If a task is missing, starts before its release or its parents' end, overlaps another or was
        moved after its start, or if the outcome's cost or count of violations is wrong.
    """
    check_plans(system, [plan for _, plan in outcome.history])
    final = _final_plans(submissions, outcome.history)
    machines = list(_machines(system))
    busy: list[list[tuple[float, float, int, int]]] = [[] for _ in machines]
    bill = turnover = 0.0
    violations = 0
    for number, submission in enumerate(submissions):
        plan = final[submission]
        finishes = _finishes(system, machines, plan, number)
        violations += max(finishes) > submission.deadline + TOLERANCE
        for task, (vm, start, frequency) in enumerate(_placements(plan)):
            busy[vm].append((start, finishes[task], number, task))
            kilowatts = machines[vm].watts * (0.3 + 0.7 * frequency**3) / 1000
            cost = kilowatts * _price_hours(machines[vm].prices, start, finishes[task])
            bill += cost
            turnover += abs(cost)
    for vm, runs in enumerate(busy):
        for first, second in itertools.pairwise(sorted(runs)):
            if second[0] < first[1] - TOLERANCE:
                raise InvalidSchedule(
                    f"{_name(*second[2:])} starts on VM {vm} at {second[0]:.6f}, where it "
                    f"overlaps another ({_name(*first[2:])}) that runs until {first[1]:.6f}."
                )
    if not abs(bill - outcome.cost) <= 1e-6 * turnover + 1e-12:
        raise InvalidSchedule(f"The bill is {bill!r}, not {outcome.cost!r}.")
    if violations != outcome.violations:
        raise InvalidSchedule(f"There are {violations} violations, not {outcome.violations}.")
    return bill


def check_plans(system: System, plans: Iterable[Plan]) -> None:
    """Each plan must give each task a VM, a start and a frequency that exist."""
    count = sum(server.vms for centre in system.centres for server in centre.servers)
    for plan in plans:
        tasks, release = len(plan.submission.graph.work), plan.submission.release
        subject = f"The plan for {plan.submission.graph.name!r}, released at {release:g},"
        frequencies = [1.0] * tasks if plan.frequencies is None else plan.frequencies
        if not len(plan.vms) == len(plan.starts) == len(frequencies) == tasks:
            raise InvalidSchedule(f"{subject} must place each of its {tasks} tasks once.")
        if not all(hasattr(vm, "__index__") and 0 <= vm < count for vm in set(plan.vms)):
            raise InvalidSchedule(f"{subject} may use only the VMs from 0 to {count - 1}.")
        if not all(release <= start <= release + _LATEST_START for start in plan.starts):
            raise InvalidSchedule(f"{subject} must start each task in the ten years from then.")
        if not set(frequencies) <= set(system.frequencies):
            raise InvalidSchedule(f"{subject} may use only the frequencies {system.frequencies}.")


def _name(workflow: int, task: int) -> str:
    return f"Task {task} of workflow {workflow}"


def _machines(system: System) -> Iterator[_Machine]:
    numbers = itertools.count()
    for index, centre in enumerate(system.centres):
        for server in centre.servers:
            machine = _Machine(
                next(numbers), index, server.speed, server.power, centre.prices.hourly
            )
            yield from [machine] * server.vms


def _placements(plan: Plan) -> Iterator[tuple[int, float, float]]:
    frequencies = itertools.repeat(1.0) if plan.frequencies is None else plan.frequencies
    return zip(plan.vms, plan.starts, frequencies, strict=False)


def _final_plans(
    submissions: Sequence[Submission], history: Sequence[tuple[float, Plan]]
) -> dict[Submission, Plan]:
    numbers = {submission: number for number, submission in enumerate(submissions)}
    final: dict[Submission, Plan] = {}
    for now, plan in sorted(history, key=operator.itemgetter(0)):
        number, before = numbers.get(plan.submission), final.get(plan.submission)
        if number is None or now < plan.submission.release:
            raise InvalidSchedule(f"A plan made at {now:g} is for no workflow released by then.")
        if before is None and now > plan.submission.release:
            raise InvalidSchedule(f"Workflow {number} got no plan at its release.")
        if before is not None:
            pairs = zip(_placements(before), _placements(plan), strict=True)
            for task, (old, new) in enumerate(pairs):
                if old != new and min(old[1], new[1]) < now:
                    raise InvalidSchedule(f"{_name(number, task)} is changed after its start.")
        final[plan.submission] = plan
    for submission in numbers.keys() - final.keys():
        raise InvalidSchedule(f"Workflow {numbers[submission]} got no plan at its release.")
    return final


def _finishes(system: System, machines: Sequence[_Machine], plan: Plan, number: int) -> list[float]:
    graph, file_servers = plan.submission.graph, plan.submission.file_servers
    centre_of = {machine.server: machine.centre for machine in machines}
    local, remote = system.local_bandwidth, system.remote_bandwidth
    finishes: list[float] = []
    servers: list[int] = []
    for task, (vm, start, frequency) in enumerate(_placements(plan)):
        server, centre, speed, _, _ = machines[vm]
        inputs = [(file_servers[file], size) for file, size in graph.external[task]]
        for parent, size in graph.edges[task]:
            if start < finishes[parent] - TOLERANCE:
                raise InvalidSchedule(
                    f"{_name(number, task)} starts at {start:.6f}, before its parent {parent} "
                    f"finishes at {finishes[parent]:.6f}."
                )
            inputs.append((servers[parent], size))
        finish = start + graph.work[task] / (speed * frequency)
        for source, size in inputs:
            if source != server:
                finish += size / (local if centre_of[source] == centre else remote)
        finishes.append(finish)
        servers.append(server)
    return finishes


def _price_hours(prices: Sequence[float], start: float, finish: float) -> float:
    total = 0.0
    hour = int(start // 3600)
    while finish > (hour + 1) * 3600:
        total += prices[hour % len(prices)] * ((hour + 1) * 3600 - start)
        hour += 1
        start = hour * 3600
    return (total + prices[hour % len(prices)] * (finish - start)) / 3600
