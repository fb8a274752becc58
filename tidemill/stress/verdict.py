"""What a run was to do, what was seen, and whether that is a pass. No I/O."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tidemill.model.wording import counted

# Not as a part of a path or a name, such as /home/error-analysis.
_ERROR = re.compile(
    r"(?<![\w/.-])(?:(?i:error|fatal|critical)|\w+Error|Traceback)(?![\w/-]|\.\w)"
    r"|command not found|No such file or directory|Permission denied|Segmentation fault"
)


@dataclass(frozen=True)
class Plan:
    nodes: int
    job_duration: float
    idle_time: float
    max_time: float
    is_direct: bool

    @property
    def mode(self) -> str:
        return "direct" if self.is_direct else "pilots"


class Sample(NamedTuple):
    seconds: float
    nodes: int  # Those that the test's jobs hold, and those that it woke and that are still on.
    allocated: int
    completed: int


@dataclass
class Record:
    plan: Plan
    partition: str
    slots: int
    samples: list[Sample] = field(default_factory=list)
    gate_nodes: int = 0
    submitted: int = 0
    completed: int = 0
    files: int = 0
    errors: list[str] = field(default_factory=list)
    logs: dict[str, str] = field(default_factory=dict)
    cut_short: str = ""  # Why the run did not reach its end.
    gate_seconds: float | None = None
    work_seconds: float | None = None
    seconds: float = 0.0

    @property
    def expected(self) -> int:
        return 2 * self.slots * self.plan.nodes

    @property
    def peak_nodes(self) -> int:
        return max((sample.nodes for sample in self.samples), default=0)

    @property
    def final_nodes(self) -> int:
        return self.samples[-1].nodes if self.samples else 0


def errors_in(logs: Mapping[str, str]) -> list[str]:
    lines = ((name, line) for name, text in logs.items() for line in text.splitlines())
    return [f"{name}: {line.strip()}" for name, line in lines if _ERROR.search(line)]


def failures(record: Record) -> list[str]:
    """Each condition that the run has missed. It has passed if there is none."""
    wanted, jobs = record.plan.nodes, record.expected
    peak, final = counted(record.peak_nodes, "node"), counted(record.final_nodes, "node")
    conditions = [
        (not record.cut_short, record.cut_short),
        (record.peak_nodes == wanted, f"The peak was {peak}, not {wanted}."),
        (
            record.gate_nodes >= wanted,
            f"The gate ran on {counted(record.gate_nodes, 'node')}, not {wanted}.",
        ),
        (
            record.final_nodes == 0,
            f"The end was {final}, not 0. If Slurm's SuspendTime and SuspendTimeout add up to "
            "more than the test has waited, raise --idle-time.",
        ),
        (record.completed == jobs, f"{record.completed:,} of {jobs:,} jobs completed."),
        (record.files == jobs, f"The jobs left {counted(record.files, 'file')}, not {jobs:,}."),
        (
            not record.errors,
            f"The jobs and their logs show {counted(len(record.errors), 'error')}.",
        ),
    ]
    return [text for holds, text in conditions if not holds]
