"""Workflows as they arrive: with their files on servers, a release and a deadline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tidemill.config.text import quote
from tidemill.geo.graphs import Graph
from tidemill.geo.system import System
from tidemill.model.subdeadlines import earliest_finishes

DAY = 86400.0
LONGEST_WINDOW = 366 * DAY


@dataclass(frozen=True, eq=False)
class Submission:
    """A workflow as a planner receives it, with its release and its deadline.

    Parameters
    ----------
    graph
        The workflow, from ``read_graph`` or ``generate_graph``.
    file_servers
        The number of the server that holds each of the graph's external files.
    release
        The time in seconds at which the planner gets it. No task may start earlier.
    deadline
        The time in seconds by which its last task should finish.

    Raises
    ------
    ValueError
        If the deadline is before the release or over a year after it, or there is not one server
        for each external file.
    """

    graph: Graph
    file_servers: tuple[int, ...]
    release: float
    deadline: float

    def __post_init__(self) -> None:
        if not 0 <= self.deadline - self.release <= LONGEST_WINDOW:
            raise ValueError(
                f"The deadline of {quote(self.graph.name)} is before its release, or over a year "
                "after it. Check its runtimes and file sizes, and the system's speeds and links."
            )
        if len(self.file_servers) != self.graph.external_files:
            raise ValueError(
                f"{quote(self.graph.name)} has {self.graph.external_files} external files. "
                "Give file_servers a server's number for each."
            )


def estimates(system: System, graph: Graph, speed: float | None = None) -> list[float]:
    """Each task's seconds over a mean link and, unless `speed` is given, on a mean VM."""
    running = np.array(graph.work) / (speed or system.speed.mean())
    seconds: list[float] = (running + graph.input_bytes * system.seconds_per_byte.mean()).tolist()
    return seconds


def critical_path(system: System, graph: Graph) -> float:
    return max(earliest_finishes(estimates(system, graph), graph.parents))


def draw_submissions(
    system: System, graphs: Sequence[Graph], rho: float, seed: int | Sequence[int], day: int = 0
) -> list[Submission]:
    """Let workflows arrive at random times of one day, with their files on random servers.

    Each is released to the planner at the end of the system's time slot in which it arrives.

    Parameters
    ----------
    system
        The data centres, from ``load_system``.
    graphs
        The workflows. Repeat one to have it arrive several times.
    rho
        The slack. A workflow is allowed ``1 + rho`` times its critical path on an average VM.
    seed
        The same seed gives the same arrivals.
    day
        Which day of the system's prices they arrive on. The default is 0, the first.

    Returns
    -------
    list of Submission
        One for each graph, in the order of their release.

    Raises
    ------
    ValueError
        If ``rho`` is negative or infinite.
    """
    if not 0 <= rho < math.inf:
        raise ValueError(f"rho is {rho}. Give a share of slack of 0 or more, such as 0.2.")
    random = np.random.default_rng(seed)
    lengths = {graph: critical_path(system, graph) for graph in set(graphs)}
    submissions = []
    times = day * DAY + np.sort(random.uniform(0, DAY, len(graphs)))
    for graph, time in zip(graphs, times, strict=True):
        window = (1 + rho) * lengths[graph]
        release = system.slot * max(1, math.ceil(time / system.slot))
        servers = random.integers(len(system.servers), size=graph.external_files)
        submissions.append(Submission(graph, tuple(servers.tolist()), release, release + window))
    return submissions
