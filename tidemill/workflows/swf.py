"""Reading job logs in the Standard Workload Format of the Parallel Workloads Archive."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tidemill.config.exhaustion import refusing_excess
from tidemill.config.text import UnreadableFile, printable, quote, read_text
from tidemill.workflows.wfformat import MAX_FILE_SIZE, Workflow, WorkflowError, WorkflowTask

MAX_TASKS = 1_000_000
_FIELDS = 18
_SUBMITTED, _RUNTIME, _ALLOCATED, _REQUESTED, _USER, _APPLICATION = 1, 3, 4, 7, 11, 13
_NUMBER, _LIMIT, _STATUS = 0, 8, 10
_PARTS = (2, 3, 4)  # The statuses of one stretch of a job that was checkpointed or swapped out.
_LARGEST_NUMBER = 1e15
# In the header.
_SIZE = re.compile(r"\bMax(?:Procs|Nodes)[ \t]*:[ \t]*([0-9]{1,9})", re.IGNORECASE)


class LoggedJob(NamedTuple):
    submitted: float
    line: int
    runtime: float
    processors: int
    kind: str
    limit: float  # The time that it asked for, and at least its runtime.


class QueueLog(NamedTuple):
    cores: int  # Of the machine.
    jobs: list[LoggedJob]  # The first is submitted at zero.


class _Fault(Exception):
    """What is wrong and how to mend it, still without the file's name."""


@refusing_excess(WorkflowError)
def read_job_log(path: str | os.PathLike[str], first: int | None = None) -> Workflow:
    """One task for each processor of each job that ran. Raises WorkflowError for any fault."""
    jobs = read_queue_log(path).jobs[:first]
    if (count := sum(job.processors for job in jobs)) > MAX_TASKS:
        raise WorkflowError(
            f"{printable(str(path))}: its jobs have {count:,} processors in all, and the limit is "
            f"{MAX_TASKS:,}. Take fewer jobs with --first."
        )
    tasks = (
        WorkflowTask(f"{job.line}.{rank}", job.kind, job.runtime, (), job.submitted)
        for job in jobs
        for rank in range(job.processors)
    )
    return Workflow(Path(path).stem, tuple(tasks))


@refusing_excess(WorkflowError)
def read_queue_log(path: str | os.PathLike[str]) -> QueueLog:
    """The jobs that ran. Raises WorkflowError for any fault."""
    try:
        text = read_text(path, MAX_FILE_SIZE)
        if not (jobs := sorted(_jobs(text))):
            raise _Fault(": it holds no job with a runtime and processors. Give an SWF job log.")
    except UnreadableFile as error:
        raise WorkflowError(printable(str(error))) from None
    except _Fault as fault:
        raise WorkflowError(printable(f"{path}{fault}")) from None
    cores = max([*map(int, _SIZE.findall(text)), *(job.processors for job in jobs)])
    began = jobs[0].submitted
    return QueueLog(cores, [job._replace(submitted=job.submitted - began) for job in jobs])


def _jobs(text: str) -> Iterator[LoggedJob]:
    for number, fields in _whole_jobs(text):
        processors = fields[_ALLOCATED] if fields[_ALLOCATED] > 0 else fields[_REQUESTED]
        if fields[_RUNTIME] < 0 or processors < 1:  # It was cancelled before it started.
            continue
        if fields[_SUBMITTED] < 0:
            raise _Fault(f", line {number}: the job has no submit time. Mend or remove the line.")
        kind = f"user{fields[_USER]:.0f}app{fields[_APPLICATION]:.0f}".replace("-", "")
        limit = max(fields[_RUNTIME], fields[_LIMIT])
        yield LoggedJob(fields[_SUBMITTED], number, fields[_RUNTIME], int(processors), kind, limit)


def _whole_jobs(text: str) -> Iterator[tuple[int, list[float]]]:
    """A job that ran in parts has a line for each, and should have one for the whole as well."""
    summed: dict[float, tuple[int, list[float]]] = {}
    stated = set()
    for number, fields in _lines(text):
        job = fields[_NUMBER]
        if fields[_STATUS] not in _PARTS:
            stated.add(job)
            yield number, fields
        elif job in summed:
            total = summed[job][1]
            total[_RUNTIME] = max(total[_RUNTIME], 0) + max(fields[_RUNTIME], 0)
        else:
            summed[job] = (number, fields)
    yield from (each for job, each in summed.items() if job not in stated)


def _lines(text: str) -> Iterator[tuple[int, list[float]]]:
    for number, line in enumerate(re.split(r"\r\n?|\n", text), start=1):
        words = line.partition(";")[0].split()
        if not words:
            continue
        if len(words) != _FIELDS:
            raise _Fault(
                f", line {number}: a job has {_FIELDS} fields, separated by spaces, but this has "
                f"{len(words)}. Mend the line, or start it with ';' if it is a comment."
            )
        yield number, [_number(word, number) for word in words]


def _number(word: str, line: int) -> float:
    try:
        value = float(word)
    except ValueError:
        value = math.nan
    if not abs(value) < _LARGEST_NUMBER:
        raise _Fault(
            f", line {line}: {quote(word)} is not a number. Write -1 for an unknown value."
        )
    return value
