"""The changes that would shorten a run most. Each rule is silent unless its evidence is strong."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tidemill.config.units import format_duration, format_size
from tidemill.model.keys import Key
from tidemill.model.wording import counted
from tidemill.scheduler.core.durations import Kind
from tidemill.scheduler.core.observer import OK
from tidemill.scheduler.port import JobWaits
from tidemill.scheduler.verdict.critical_path import Path
from tidemill.scheduler.verdict.symptoms import Symptoms
from tidemill.scheduler.verdict.time_spent import Parts

RUNNING = "running"
_MOST_PIECES = 2
_LEAST_SHARE, _LEAST_SECONDS = 0.25, 1.5
_USUAL_START_SECONDS = 3.0  # A short run is mostly start-up, and nobody minds.
_LEAST_PEERS, _STRAGGLING = 5, 5.0
_UNUSED_MEMORY = 3.0
_LEAST_ROUNDS, _LEAST_LINKS = 6, 3
_TINY_SECONDS, _MANY_TASKS = 0.001, 10_000
_LONGEST_KEY = 80


class Advice(NamedTuple):
    cause: str
    seconds: float  # About what it has cost the run.
    text: str


class SlowRun(NamedTuple):
    key: Key
    kind: str
    seconds: float
    status: str  # As in the task stream, or ``RUNNING``.

    def __str__(self) -> str:
        verb = {OK: "took", RUNNING: "has run for"}.get(self.status, "gave no result after")
        return f"{_quoted(self.key)} {verb} {_time(self.seconds)}"


@dataclass(frozen=True)
class Evidence:
    parts: Parts
    path: Path
    symptoms: Symptoms
    waits: JobWaits
    kinds: Mapping[str, Kind]
    slowest: Sequence[SlowRun]  # The slowest first.
    finished: int
    rounds: int  # How often work came when there was none.
    is_elastic: bool
    task_seconds: float  # Of all runs together.
    handing_out: float  # See ``TimeSpent``.
    wasted_seconds: float  # Of those that were lost, or that failed and were tried again.
    wasted_runs: int
    import_seconds: float  # The most for one worker.
    reloading: str  # The warning, if there has been one.

    @property
    def seconds(self) -> float:
        return sum(self.parts)


def advise(evidence: Evidence) -> list[Advice]:
    least = max(_LEAST_SECONDS, _LEAST_SHARE * evidence.seconds)
    found = [each for rule in _RULES for each in rule(evidence) if each.seconds >= least]
    return sorted(found, key=lambda each: -each.seconds)[:_MOST_PIECES]


def _stragglers(evidence: Evidence) -> Iterator[Advice]:
    for name in {run.kind for run in evidence.slowest} & evidence.kinds.keys():
        slow, usual, peers = _outliers(evidence.kinds[name], evidence.slowest)
        if peers < max(_LEAST_PEERS, 4 * len(slow)):
            continue
        others = f" {counted(len(slow) - 1, 'other task')} straggled too." * (len(slow) > 1)
        began_late = slow[0].seconds < 0.8 * evidence.seconds
        yield Advice(
            "stragglers",
            min(evidence.symptoms.tail.get(name, 0.0), slow[0].seconds - usual),
            f"A straggler held up the run: {slow[0]}, while {peers:,} other tasks of {name} took "
            f"{_time(usual)} each.{others} Look at what is special about its input, and split it"
            f"{', or give it a higher priority so that it starts first' * began_late}.",
        )


def _outliers(kind: Kind, runs: Sequence[SlowRun]) -> tuple[list[SlowRun], float, int]:
    """The most runs that are all far slower than the rest, and the mean and number of the rest."""
    own = [run for run in runs if run.kind == kind.name]
    found, peers, seconds = (list[SlowRun](), 0.0, 0), kind.finished, kind.seconds
    for count, run in enumerate(own, 1):
        if run.status == OK:
            peers, seconds = peers - 1, max(0.0, seconds - run.seconds)
        if peers <= 0 or run.seconds < own[0].seconds / _STRAGGLING:
            break
        if run.seconds > _STRAGGLING * seconds / peers:
            found = (own[:count], seconds / peers, peers)
    return found


def _lone_task(evidence: Evidence) -> Iterator[Advice]:
    """One that has no others of its kind to be compared with."""
    for run in evidence.slowest[:1]:
        kind = evidence.kinds.get(run.kind)
        is_alone = kind and kind.finished + kind.failed + kind.cancelled + kind.unfinished == 1
        if is_alone and evidence.finished > _LEAST_PEERS and run.seconds > evidence.seconds / 2:
            yield Advice(
                "lone task",
                min(run.seconds, evidence.symptoms.tail.get(run.kind, 0.0)),
                f"One task held up the run, as a straggler or a serial step: {run} of the run's "
                f"{_time(evidence.seconds)}. More workers would not help. Split it into several "
                "tasks, or make it faster.",
            )


def _chain(evidence: Evidence) -> Iterator[Advice]:
    path, parts = evidence.path, evidence.parts
    at_work = parts.loading + parts.running + parts.storing + parts.idle
    if any(link.seconds > path.seconds / 2 for link in path.links):
        return
    is_narrow = evidence.task_seconds < 1.5 * path.seconds or parts.idle > 0.4 * at_work
    if len(path.links) >= _LEAST_LINKS and path.seconds > 0.7 * at_work and is_narrow:
        kind_name = max(path.by_kind(), key=lambda each: each[2])[0]
        yield Advice(
            "critical path",
            path.seconds / 2,
            f"The critical path is the limit: a chain of {len(path.links):,} tasks, each waiting "
            f"for the one before, took {_time(path.seconds)} of the run's "
            f"{_time(evidence.seconds)}. More workers would not help. Make {kind_name} faster, or "
            "let the steps run side by side, as a tree does for a sum.",
        )


def _too_few_at_a_time(evidence: Evidence) -> Iterator[Advice]:
    rounds, idle = evidence.rounds, evidence.parts.idle
    is_singly = evidence.finished < 1.2 * rounds
    if rounds < _LEAST_ROUNDS or evidence.finished < rounds / 2:
        return
    if is_singly and (evidence.is_elastic or evidence.symptoms.most_threads > 1):
        yield Advice(
            "one at a time",
            max(idle, (evidence.parts.running + idle) / 2),
            f"The {evidence.finished:,} tasks ran one at a time, because your program submitted "
            "each only when the one before had ended. If they are independent, submit them all, "
            "as client.map does, and then gather the results.",
        )
    elif idle > evidence.seconds / 2 and evidence.task_seconds > _TINY_SECONDS * evidence.finished:
        yield Advice(
            "small rounds",
            idle,
            f"Threads were idle for {_time(idle)} of the run's {_time(evidence.seconds)}, because "
            f"the work came in {rounds:,} rounds of about "
            f"{counted(round(evidence.finished / rounds), 'task')}, each after the last had ended. "
            "Submit more at once, or pass futures to the next tasks in place of waiting.",
        )


def _tiny_tasks(evidence: Evidence) -> Iterator[Advice]:
    tiny = [k for k in evidence.kinds.values() if k.seconds < _TINY_SECONDS * k.finished]
    count, lost = sum(kind.finished for kind in tiny), evidence.handing_out
    if count >= max(_MANY_TASKS, evidence.finished / 2):
        mean = sum(kind.seconds for kind in tiny) / count
        yield Advice(
            "tiny tasks",
            lost,
            f"The tasks are too small: {count:,} of them took {_time(mean)} each, and about "
            f"{_time(lost)} of the run went to handing them out. Give each task many items.",
        )


def _loading(evidence: Evidence) -> Iterator[Advice]:
    parts = evidence.parts
    took = f"Loading inputs took {_time(parts.loading)} of the run's {_time(evidence.seconds)}"
    if evidence.reloading:
        yield Advice("reloading", parts.loading, f"{took}. {evidence.reloading}")
    elif parts.loading + parts.storing > 2 * parts.running:
        yield Advice(
            "moving data",
            parts.loading + parts.storing,
            f"{took}, and storing results {_time(parts.storing)}, against "
            f"{_time(parts.running)} in the tasks. Join steps that pass large values into one "
            "task, or pass arrays in place of many small objects.",
        )


def _unused_memory(evidence: Evidence) -> Iterator[Advice]:
    subject, seconds = evidence.symptoms.memory_asked.largest()
    if subject and 0 < _UNUSED_MEMORY * subject[0].peak_memory <= subject[1]:
        kind, asked = subject
        enough = math.ceil(1.5 * kind.peak_memory / (100 * 2**20)) * 100
        yield Advice(
            "unused memory",
            seconds,
            f"Tasks of {kind.name} ask for {format_size(asked)} of memory, but none was seen to "
            f"use more than {format_size(kind.peak_memory)}. They waited for memory while threads "
            f"were idle. Ask for less, such as resources={{'memory': '{enough} MiB'}}.",
        )


def _short_of_memory(evidence: Evidence) -> Iterator[Advice]:
    symptoms = evidence.symptoms
    if symptoms.peak_memory > 0.7 * symptoms.memory_limit > 0:
        yield Advice(
            "short of memory",
            symptoms.paused,
            f"Workers that were short of memory took no new tasks, which cost about "
            f"{_time(symptoms.paused)}. One used {format_size(symptoms.peak_memory)} of its "
            f"{format_size(symptoms.memory_limit)}. Give them more, or make the tasks smaller.",
        )


def _named_workers(evidence: Evidence) -> Iterator[Advice]:
    names, seconds = evidence.symptoms.named_workers.largest()
    if names:
        yield Advice(
            "named workers",
            seconds,
            f"Tasks that may only run on {' or '.join(map(_quoted, names[:3]))} waited while other "
            f"workers were idle, which cost about {_time(seconds)}. Leave out workers=, or pass "
            "allow_other_workers=True.",
        )


def _scarce_resource(evidence: Evidence) -> Iterator[Advice]:
    names, seconds = evidence.symptoms.scarce.largest()
    if names:
        yield Advice(
            "scarce resource",
            seconds,
            f"Tasks waited for the resource {' and '.join(map(_quoted, names))} while threads were "
            f"idle, which cost about {_time(seconds)}. If you can, give the workers more of it.",
        )


def _interpreter_lock(evidence: Evidence) -> Iterator[Advice]:
    threads, seconds = evidence.symptoms.interpreter_lock.largest()
    if threads:
        yield Advice(
            "interpreter lock",
            seconds,
            f"A worker with {threads} threads used only one core, because Python's "
            "interpreter lock (the GIL) lets one thread run at a time. Use more worker processes "
            "with one thread each.",
        )


def _maximum(evidence: Evidence) -> Iterator[Advice]:
    symptoms, parts = evidence.symptoms, evidence.parts
    ceiling = symptoms.ceiling
    if ceiling and parts.idle < parts.running:  # Else more workers would be idle too.
        pool, where = (
            (f"The pool {ceiling.pool!r}", "add_pool") if ceiling.pool else ("The cluster", "adapt")
        )
        yield Advice(
            "maximum",
            symptoms.ceiling_cost,
            f"The maximum was the limit. {pool} was at its maximum of "
            f"{counted(ceiling.maximum, 'worker')} for {_time(symptoms.at_ceiling)} while tasks "
            f"waited, and had work for up to {ceiling.wanted:,}. Raise the maximum in {where}().",
        )


def _waiting_for_workers(evidence: Evidence) -> Iterator[Advice]:
    parts, waits, symptoms = evidence.parts, evidence.waits, evidence.symptoms
    of_the_run = f"of the run's {_time(evidence.seconds)}"
    keep = "For repeated work, keep workers with adapt(minimum=...)."
    if waits.unexplained > (waits.queued + waits.starting) / 2:
        if (waited := parts.queue + parts.start_up) >= 2 * _USUAL_START_SECONDS:
            text = f"Tasks waited {_time(waited)} {of_the_run} for jobs to queue and start."
            yield Advice("queue", waited, f"{text} {keep}")
        return
    if parts.queue >= _USUAL_START_SECONDS:
        fix = "Smaller and shorter jobs start sooner, which min_cores= arranges."
        if 0 < _UNUSED_MEMORY * symptoms.peak_memory <= symptoms.memory_limit:
            fix += (
                f" So do jobs with less memory: a worker has {format_size(symptoms.memory_limit)}, "
                f"and none used more than {format_size(symptoms.peak_memory)}."
            )
        text = f"Tasks waited {_time(parts.queue)} {of_the_run} for jobs in the queue."
        yield Advice("queue", parts.queue, f"{text} {fix} {keep}")
    if parts.start_up >= _USUAL_START_SECONDS:
        fix = "Shorten the job's prologue, and the workers' preloads and plugins."
        if evidence.import_seconds > parts.start_up / 2:
            fix = f"A worker spent {_time(evidence.import_seconds)} on imports, so import less."
        text = f"Start-up of the workers took {_time(parts.start_up)} {of_the_run}."
        yield Advice("start-up", parts.start_up, f"{text} {fix} {keep}")


def _repeated_work(evidence: Evidence) -> Iterator[Advice]:
    if evidence.task_seconds:
        share = min(1.0, evidence.wasted_seconds / evidence.task_seconds)
        yield Advice(
            "repeated work",
            share * evidence.parts.running,
            f"Work was repeated: {share:.0%} of the time in tasks went to "
            f"{counted(evidence.wasted_runs, 'run')} that failed and were retried, or were lost "
            "with a worker. The dashboard's Errors page has the causes.",
        )


def _time(seconds: float) -> str:
    return format_duration(float(f"{seconds:.2g}") if seconds < 60 else seconds)


def _quoted(key: object) -> str:
    text = repr(key)
    return text if len(text) <= _LONGEST_KEY else f"{text[:_LONGEST_KEY]}..."


_RULES: tuple[Callable[[Evidence], Iterator[Advice]], ...] = (
    _stragglers,
    _lone_task,
    _chain,
    _too_few_at_a_time,
    _tiny_tasks,
    _loading,
    _unused_memory,
    _short_of_memory,
    _named_workers,
    _scarce_resource,
    _interpreter_lock,
    _maximum,
    _waiting_for_workers,
    _repeated_work,
)
