"""Inference: what the policy sees of a placement, and what it makes of that."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tidemill.geo.arrays import Floats, Indices
from tidemill.geo.drafts import Draft, Problem
from tidemill.geo.learning import features
from tidemill.geo.learning.weights import EMBEDDING, HOURS_AHEAD
from tidemill.geo.system import System
from tidemill.model.prices import HOUR

Arrays = Mapping[str, Floats]
_WAIT = 2  # Among a server's features.


def embed(arrays: Arrays, name: str, rows: Floats, links: Indices) -> Floats:
    """Two layers of graph convolution."""
    rows = (rows - arrays[f"{name}.mean"]) / arrays[f"{name}.spread"]
    hidden = np.maximum(_layer(arrays, f"{name}.1", features.neighbourhood_mean(rows, links)), 0)
    return _layer(arrays, f"{name}.2", features.neighbourhood_mean(hidden, links))


def logits(arrays: Arrays, state: Floats) -> tuple[Floats, Floats]:
    """For data centres, and for servers within one."""
    shared = _rectified(arrays, "trunk.2", _rectified(arrays, "trunk.1", state))
    centres = _layer(arrays, "centre.2", _rectified(arrays, "centre.1", shared))
    return centres, _layer(arrays, "server.2", _rectified(arrays, "server.1", shared))


def likeliest(scores: Floats) -> tuple[int, float]:
    """A choice and its probability."""
    values = scores.tolist()
    top = max(values)
    return values.index(top), 1 / sum([math.exp(value - top) for value in values])


def _layer(arrays: Arrays, name: str, inputs: Floats) -> Floats:
    outputs: Floats = np.dot(inputs, arrays[name])
    outputs += arrays[f"{name}.bias"]
    return outputs


def _rectified(arrays: Arrays, name: str, inputs: Floats) -> Floats:
    outputs = _layer(arrays, name, inputs)
    np.maximum(outputs, 0, out=outputs)
    return outputs


class Observer:
    """Turns placements into states, and actions into VMs."""

    def __init__(self, system: System, arrays: Arrays, settings: Sequence[float]) -> None:
        self._system, self._arrays, self._settings = system, arrays, settings
        identity = np.eye(len(system.servers))
        links = features.server_links(system)
        self._mean = features.neighbourhood_mean(identity, links).astype(np.float32)
        self._hours: dict[float, tuple[Floats, Floats]] = {}
        self._wait_weights = arrays["servers.1"][_WAIT] / arrays["servers.spread"][_WAIT]
        self._vms = [
            [
                (int(system.first_vms[server]), system.servers[server].vms)
                for server in np.flatnonzero(system.centre_of_server == centre)
            ]
            for centre in range(len(system.centres))
        ]

    def begin(self, problem: Problem, limits: Sequence[float]) -> None:
        """Turn to a workflow."""
        rows = features.task_features(problem, limits)
        self._tasks = embed(self._arrays, "tasks", rows, features.task_links(problem))
        in_centre = np.eye(len(self._system.centres))[self._system.centre_of_server]
        self._held: list[list[float]] = (problem.held @ in_centre).tolist()
        self._centre_of: list[int] = self._system.centre_of_server.tolist()
        self._limits = limits

    def state(self, draft: Draft, task: int) -> Floats:
        held = list(self._held[task])
        for parent, size in draft.problem.graph.edges[task]:
            held[self._centre_of[draft.servers[parent]]] += size
        total = sum(held) or 1.0
        slack = math.log1p(max(0.0, self._limits[task] - draft.ready))
        idle, outlook = self._of_hour(draft.ready)
        # This is `embed`, with the part of its first layer that only the hour changes kept.
        waits = features.waits(self._system, draft.free, draft.ready).astype(np.float32)
        hidden = np.dot(self._mean, waits)[:, None] * self._wait_weights
        hidden += idle
        np.maximum(hidden, 0, out=hidden)
        servers = _layer(self._arrays, "servers.2", np.dot(self._mean, hidden))
        state = outlook.copy()
        after = EMBEDDING + 1 + len(held)
        state[:EMBEDDING] = self._tasks[task]
        state[EMBEDDING:after] = [slack, *[size / total for size in held]]
        state[after : after + servers.size] = servers.ravel()
        return state

    def vm(self, draft: Draft, centre: int, server: int) -> int:
        """That server's VM that finishes first. A smaller data centre counts its servers round."""
        first, count = self._vms[centre][server % len(self._vms[centre])]
        return first + int(draft.finishes[first : first + count].argmin())

    def _of_hour(self, time: float) -> tuple[Floats, Floats]:
        """The first layer for idle servers, and a state with only prices and settings filled in."""
        hour = time // HOUR
        if hour not in self._hours:
            system, arrays = self._system, self._arrays
            rows = features.server_features(system, np.full(len(system.speed), time), time)
            rows = (rows - arrays["servers.mean"]) / arrays["servers.spread"]
            idle = _layer(arrays, "servers.1", self._mean @ rows)
            times = time + HOUR * np.arange(HOURS_AHEAD)
            prices = np.array([[centre.prices.at(t) for t in times] for centre in system.centres])
            scaled = (prices - prices.min()) / (np.ptp(prices) or 1.0)
            blank = np.zeros(EMBEDDING * (1 + len(rows)) + 1 + len(prices))
            outlook = np.concatenate([blank, prices[:, 0], scaled.ravel(), self._settings])
            self._hours[hour] = idle.astype(np.float32), outlook.astype(np.float32)
        return self._hours[hour]
