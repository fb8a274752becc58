"""A workflow as planners see it: numbered tasks, their work, and the bytes that they need."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tidemill.geo.arrays import Floats, Indices
from tidemill.workflows.wfformat import Workflow, read_workflow

LEAST_WORK = 0.01
Inputs = tuple[tuple[int, float], ...]  # Pairs of a source's number and its bytes.


@dataclass(frozen=True, eq=False)
class Graph:
    """Each tuple has an entry for each task, and a task's number is above its parents'."""

    name: str
    work: tuple[float, ...]  # Reference seconds.
    edges: tuple[Inputs, ...]  # From parents.
    external: tuple[Inputs, ...]  # From files that no parent writes, numbered from 0.
    output_bytes: tuple[float, ...]

    def __len__(self) -> int:
        return len(self.work)

    @cached_property
    def parents(self) -> list[list[int]]:
        return [[parent for parent, _ in edges] for edges in self.edges]

    @cached_property
    def children(self) -> list[list[int]]:
        children: list[list[int]] = [[] for _ in self.work]
        for task, parents in enumerate(self.parents):
            for parent in parents:
                children[parent].append(task)
        return children

    @cached_property
    def edge_table(self) -> tuple[Indices, Indices, Floats]:
        """Tasks, parents and bytes."""
        return _table(self.edges)

    @cached_property
    def external_table(self) -> tuple[Indices, Indices, Floats]:
        """Tasks, files and bytes."""
        return _table(self.external)

    @cached_property
    def external_files(self) -> int:
        return int(self.external_table[1].max(initial=-1)) + 1

    @cached_property
    def input_bytes(self) -> Floats:
        inputs = zip(self.edges, self.external, strict=True)
        return np.array([sum(size for _, size in a + b) for a, b in inputs], float)


def _table(inputs: Sequence[Inputs]) -> tuple[Indices, Indices, Floats]:
    rows = [(task, source, size) for task, each in enumerate(inputs) for source, size in each]
    tasks, sources, sizes = np.array(rows, float).reshape(-1, 3).T
    return tasks.astype(np.intp), sources.astype(np.intp), sizes.copy()


def read_graph(path: str | os.PathLike[str]) -> Graph:
    """Read a workflow from a WfFormat file.

    Parameters
    ----------
    path
        A JSON file in WfFormat 1.5 or 1.6, with the tasks' runtimes and the sizes of their files.

    Returns
    -------
    Graph
        The tasks, numbered so that parents come first. ``len(graph)`` counts them. For each task,
        ``work`` has its seconds at speed 1, ``parents`` and ``children`` its neighbours, and
        ``edges`` and ``external`` the bytes that it reads from each parent and each outside file.

    Raises
    ------
    ValueError
        If the file cannot be used. The message names the file and the fix.
    """
    return graph_of(read_workflow(path, with_files=True))


def graph_of(workflow: Workflow) -> Graph:
    sizes = workflow.file_sizes
    number_of = {task.id: number for number, task in enumerate(workflow.tasks)}
    writers: dict[str, list[int]] = {}
    for number, task in enumerate(workflow.tasks):
        for name in task.outputs:
            writers.setdefault(name, []).append(number)
    file_numbers: dict[str, int] = {}
    edges, external = [], []
    for task in workflow.tasks:
        received = {number_of[parent]: 0.0 for parent in task.parents}
        fetched = []
        for name in task.inputs:
            sources = [writer for writer in writers.get(name, ()) if writer in received]
            for source in sources:
                received[source] += sizes[name]
            if not sources:
                fetched.append((file_numbers.setdefault(name, len(file_numbers)), sizes[name]))
        edges.append(tuple(received.items()))
        external.append(tuple(fetched))
    return Graph(
        workflow.name,
        tuple(max(task.runtime, LEAST_WORK) for task in workflow.tasks),
        tuple(edges),
        tuple(external),
        tuple(sum(sizes[name] for name in task.outputs) for task in workflow.tasks),
    )
