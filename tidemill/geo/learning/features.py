"""The two graphs that are embedded, with their nodes' features."""

from collections.abc import Sequence

import numpy as np

from tidemill.geo.arrays import Floats, Indices
from tidemill.geo.drafts import Problem
from tidemill.geo.submissions import estimates
from tidemill.geo.system import System
from tidemill.model.subdeadlines import earliest_finishes, upward_ranks


def task_features(problem: Problem, limits: Sequence[float]) -> Floats:
    graph, submission = problem.graph, problem.submission
    seconds = estimates(problem.system, graph)
    finishes = np.array(earliest_finishes(seconds, graph.parents))
    degrees = [[len(each) for each in side] for side in (graph.parents, graph.children)]
    window = max(submission.deadline - submission.release, 1e-9)
    columns = [
        *np.log1p(np.array([graph.work, graph.input_bytes, graph.output_bytes, *degrees])),
        (finishes - seconds) / finishes.max(),
        np.array(upward_ranks(seconds, graph.parents)) / finishes.max(),
        (np.array(limits) - submission.release) / window,
    ]
    return np.stack(columns, axis=1)


def task_links(problem: Problem) -> Indices:
    """Two rows: the ends of each edge."""
    return np.stack(problem.graph.edge_table[:2])


def server_features(system: System, free: Floats, now: float) -> Floats:
    firsts = system.first_vms
    columns = [
        system.speed[firsts] / system.speed.max(),
        system.power[firsts] / system.power.max(),
        waits(system, free, now),
        np.array([centre.prices.at(now) for centre in system.centres])[system.centre_of_server],
    ]
    return np.stack(columns, axis=1)


def waits(system: System, free: Floats, now: float) -> Floats:
    """The logarithm of the time until each server has a free VM."""
    seconds = np.maximum(np.minimum.reduceat(free, system.first_vms) - now, 0)
    logarithms: Floats = np.log1p(seconds)
    return logarithms


def server_links(system: System) -> Indices:
    """A chain in each data centre. In a clique, the mean would give all servers one embedding."""
    (before,) = np.nonzero(np.diff(system.centre_of_server) == 0)
    return np.stack([before, before + 1])


def neighbourhood_mean(values: Floats, links: Indices) -> Floats:
    """For each node, the mean of its own row and its neighbours'."""
    totals = values.copy()
    np.add.at(totals, links[0], values[links[1]])
    np.add.at(totals, links[1], values[links[0]])
    totals /= 1 + np.bincount(links.ravel(), minlength=len(values))[:, None]
    return totals
