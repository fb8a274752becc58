"""Runs a trace under a rule on the virtual clock, and says what that took and what it cost."""

import dataclasses
import functools
import itertools
import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tidemill.adaptive.history import History
from tidemill.adaptive.pools import MAIN
from tidemill.cluster.core.events import Remember
from tidemill.config.settings import load
from tidemill.config.units import format_duration
from tidemill.model.keys import kind_of
from tidemill.model.resources import parse_needs
from tidemill.scheduler.core.entities import Constraint, Options
from tidemill.scheduler.core.lifetimes import Lifetime
from tidemill.scheduler.core.state import Rules
from tidemill.simulation.batch_system import Partition
from tidemill.simulation.cluster import SimulatedCluster
from tidemill.simulation.rules import Default, Fixed, Rule
from tidemill.simulation.site import Site
from tidemill.simulation.workers import Result
from tidemill.workflows.wfformat import Workflow, WorkflowTask

_SECONDS = struct.Struct("d")
_LONGEST_SECONDS = 100 * 365 * 86400


@dataclass(frozen=True)
class Outcome:
    policy: str
    makespan: float
    core_seconds: float  # Until the last task has ended, when a script closes its cluster.
    core_seconds_left_open: float | None  # Until the policy lets the last job go, if it ever does.
    worker_seconds: float  # From joining to leaving, in a cluster that is left open.
    mean_delay: float  # From a task's submission to its end, less its own time.
    jobs: int  # Those that started.
    submissions: int  # And those that were cancelled before.
    peak_jobs: int
    failed: int


@dataclass(frozen=True)
class Comparison:
    partition: Partition
    lower_bounds: tuple[float, float]
    outcomes: list[Outcome]


def compare(
    workflow: Workflow,
    partition: Partition,
    rules: Sequence[Rule],
    show: Callable[[str], object] = lambda _: None,
    with_history: bool = False,
) -> Comparison:
    """The baselines always have whole jobs and no history, as do the bounds."""
    outcomes, whole = [], dataclasses.replace(partition, min_cores=None)
    for rule in rules:
        show(f"Simulating {rule.name}, queue wait {format_duration(partition.queue_wait)}")
        if type(rule) is not Default:
            outcomes.append(rehearse(workflow, whole, rule))
        else:
            earlier = learn(workflow, partition, rule) if with_history else None
            outcomes.append(rehearse(workflow, partition, rule, earlier))
    return Comparison(partition, lower_bounds(workflow, partition), outcomes)


def check_fit(workflow: Workflow, partition: Partition) -> None:
    """Refuse a walltime in which no policy could finish."""
    longest = max(task.runtime for task in workflow.tasks)
    if not longest + workflow.tasks[-1].submitted < _LONGEST_SECONDS:
        raise ValueError("The trace would last more than 100 years. Lower --time-scale.")
    if (widest := max(task.cores for task in workflow.tasks)) > partition.cores:
        raise ValueError(f"A task needs {widest:,} cores, more than a job has. Raise --cores.")
    if partition.queue_log is not None and partition.cores > partition.queue_log.cores:
        raise ValueError(
            f"The machine of the queue log has only {partition.queue_log.cores:,} cores. "
            "Lower --cores."
        )
    if partition.walltime < math.inf:
        life = Lifetime(partition.launch, partition.walltime)
        if life.ends <= life.joined or partition.launch + longest > life.cut_off:
            raise ValueError(
                f"The longest task takes {format_duration(longest)}. With the launch and the time "
                f"to hand over, {format_duration(life.ends)} is too short. Raise --walltime."
            )


def learn(workflow: Workflow, partition: Partition, rule: Rule) -> History:
    """What a live cluster would remember of one run."""
    return _play(workflow, partition, rule, History())[0].planner.learned()


def _play(
    workflow: Workflow, partition: Partition, rule: Rule, history: History
) -> tuple[Site, dict[object, float]]:
    """Also returns when each task ended. Only the simulated workers see the recorded durations."""
    cluster = SimulatedCluster(_compute, _configured_rules(), check_invariants=False)
    clock, ends = cluster.clock, dict[object, float]()
    cluster.on_outcome = lambda key: ends.__setitem__(key, clock.now)
    for when, tasks in itertools.groupby(workflow.tasks, lambda task: task.submitted):
        clock.at(when, functools.partial(_submit, cluster, list(tasks)))
    site = Site(cluster, {MAIN: partition}, rule)
    site.handle(Remember(history, 0.0))
    clock.advance_until(lambda: len(ends) == len(workflow.tasks))
    return site, ends


def rehearse(
    workflow: Workflow, partition: Partition, rule: Rule, earlier: History | None = None
) -> Outcome:
    site, ends = _play(workflow, partition, rule, earlier or History())
    cluster, clock = site.cluster, site.cluster.clock
    makespan, history = clock.now, site.jobs.history
    spent, left_open = sum(each.core_seconds(makespan) for each in history), None
    started = [each for each in history if each.started is not None]
    if not isinstance(rule, Fixed):
        clock.advance_until(lambda: not site.jobs.alive)
        left_open = sum(each.core_seconds(clock.now) for each in history)
    delays = [ends[task.id] - task.submitted - task.runtime for task in workflow.tasks]
    changes = [(e.started, +1) for e in started] + [(e.ended, -1) for e in started if e.ended]
    peak = max(itertools.accumulate(change for _, change in sorted(changes)), default=0)
    failed = sum(not isinstance(outcome, bytes) for outcome in cluster.outcomes.values())
    mean_delay = sum(delays) / len(delays)
    joined = sum(max(0.0, e.core_seconds(clock.now) - e.cores * partition.launch) for e in history)
    return Outcome(
        rule.name,
        makespan,
        spent,
        left_open,
        worker_seconds=joined,
        mean_delay=mean_delay,
        jobs=len(started),
        submissions=len(history),
        peak_jobs=peak,
        failed=failed,
    )


def lower_bounds(workflow: Workflow, partition: Partition) -> tuple[float, float]:
    """A makespan and core-seconds that no policy can go below with whole jobs."""
    first, cores = partition.queue_wait + partition.launch, partition.cores * partition.most_jobs
    ends, paths, later_work, makespan = dict[str, float](), dict[str, float](), 0.0, 0.0
    for task in workflow.tasks:
        ends[task.id] = task.runtime + max(
            [first, task.submitted, *(ends[p] for p in task.parents)]
        )
        paths[task.id] = task.runtime + max((paths[parent] for parent in task.parents), default=0)
    for task in reversed(workflow.tasks):
        later_work += task.runtime * task.cores
        makespan = max(makespan, ends[task.id], max(first, task.submitted) + later_work / cores)
    # A whole job is billed while it launches, and all along the longest path.
    billed = max(later_work, partition.cores * max(paths.values()))
    return makespan, billed + partition.cores * partition.launch


def scaled(workflow: Workflow, factor: float) -> Workflow:
    tasks = (
        dataclasses.replace(task, runtime=task.runtime * factor, submitted=task.submitted * factor)
        for task in workflow.tasks
    )
    return Workflow(workflow.name, tuple(tasks))


def _configured_rules() -> Rules:
    """What a live cluster would be told of durations."""
    settings = load()
    return Rules(
        unknown_duration=settings["scheduler.unknown-task-duration"],
        durations=settings["scheduler.default-task-durations"],
    )


def _submit(cluster: SimulatedCluster, tasks: Sequence[WorkflowTask]) -> None:
    runs = itertools.groupby(tasks, lambda task: (kind_of(task.kind), task.cores))
    cluster.submit_all(
        (
            kind,
            _needing(cores),
            [(task.id, _SECONDS.pack(task.runtime), task.parents) for task in run],
        )
        for (kind, cores), run in runs
    )


@functools.cache
def _needing(cores: int) -> Options:
    return Options(constraint=Constraint(parse_needs({"cores": cores})))


def _compute(payload: bytes, inputs: list[bytes]) -> Result:
    return Result(_SECONDS.unpack(payload)[0], b"done")
