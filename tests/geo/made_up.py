"""Small systems and workflows."""

import json

import numpy as np

from tidemill.geo import Submission
from tidemill.geo.graphs import Graph
from tidemill.geo.system import DataCentre, Server, System
from tidemill.model.prices import PriceTable

SLOW, FAST = Server(1, 40, 1), Server(3, 210, 1)


def system_of(*prices, servers=(SLOW, FAST), frequencies=(1.0,)):
    centres = [DataCentre(f"c{n}", servers, PriceTable(p), f"c{n}") for n, p in enumerate(prices)]
    return System(tuple(centres), 1e9, 1e8, 600, frequencies)


def graph_of(work, parents=None):
    edges = [tuple((parent, 0.0) for parent in each) for each in parents or [()] * len(work)]
    return Graph("made up", tuple(work), tuple(edges), ((),) * len(work), (0.0,) * len(work))


def job(work, parents=None, *, release=600, within):
    return Submission(graph_of(work, parents), (), release, release + within)


def random_graph(seed, tasks=12):
    random = np.random.default_rng(seed)
    edges = [
        tuple((p, float(random.choice([0, 1e9]))) for p in range(task) if random.random() < 0.35)
        for task in range(tasks)
    ]
    external = [((task // 2, 2e9),) if task < 6 else () for task in range(tasks)]
    work = 10 ** random.uniform(-2, 3.9, tasks)
    return Graph("random", tuple(work.tolist()), tuple(edges), tuple(external), (1e9,) * tasks)


def trace(width=3):
    """A fan of tasks that each read a file of their own and one they share, and their merge."""
    parts = [f"part{number}" for number in range(width)]
    tasks = [
        {"id": p, "parents": [], "inputFiles": [f"{p}.in", "shared"], "outputFiles": [f"{p}.out"]}
        for p in parts
    ]
    tasks.append({"id": "merge", "parents": parts, "inputFiles": [f"{p}.out" for p in parts]})
    sizes = {"shared": 5e8} | {f"{p}.{end}": 1e8 for p in parts for end in ("in", "out")}
    files = [{"id": name, "sizeInBytes": size} for name, size in sizes.items()]
    times = [{"id": p, "runtimeInSeconds": 900} for p in parts]
    times.append({"id": "merge", "runtimeInSeconds": 0})
    workflow = {"specification": {"tasks": tasks, "files": files}, "execution": {"tasks": times}}
    return json.dumps({"schemaVersion": "1.5", "workflow": workflow})
