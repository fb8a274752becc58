"""DEWS: efficient VMs of three data centres for each task, and a search over task orders."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tidemill.geo.drafts import Draft, Problem
from tidemill.geo.planners.queued import QueuedPlanner, ascending, swept
from tidemill.geo.submissions import estimates
from tidemill.geo.system import System
from tidemill.model.prices import HOUR
from tidemill.model.subdeadlines import depths, earliest_finishes, split_in_proportion

_SLACK_FOR_SLOWING = 0.2


class Dews(QueuedPlanner):
    """It scales frequencies only on a system that lists some."""

    def __init__(
        self,
        system: System,
        seed: int | Sequence[int],
        *,
        max_evals: int = 10,
        reach: float = 0.6,
        passes: int = 1,
    ) -> None:
        super().__init__(system, seed)
        self._max_evals, self._reach, self._passes = max_evals, reach, passes
        # All VMs, by data centre and then from the most to the least efficient.
        self._scan = np.lexsort((system.power / system.speed, system.centre_of))
        self._vm_at: list[int] = self._scan.tolist()
        self._bounds = np.searchsorted(system.centre_of, range(len(system.centres) + 1)).tolist()
        self._places = [
            np.flatnonzero(system.server_of[self._scan] == server).tolist()
            for server in range(len(system.servers))
        ]
        self._centre_of_server: list[int] = system.centre_of_server.tolist()

    def draft(self, problem: Problem) -> Draft:
        graph, submission = problem.graph, problem.submission
        seconds = estimates(self.system, graph)
        window = submission.release, submission.deadline
        limits = split_in_proportion(seconds, graph.parents, *window)
        holders = [self._holders(problem, task) for task in range(len(graph))]
        order = ascending(earliest_finishes(seconds, graph.parents))
        best = self._decode(problem, order, limits, holders)
        layers = defaultdict(list)
        depth_of = depths(graph.parents)
        for task, depth in enumerate(depth_of):
            layers[depth].append(task)
        peers = {task: layers[d] for task, d in enumerate(depth_of) if len(layers[d]) > 1}
        swaps = 1
        for _ in range(self._max_evals - 1):
            if swaps >= int(self._reach * len(peers)):
                break
            other = self._neighbour(order, peers, swaps)
            draft = self._decode(problem, other, limits, holders)
            if draft.score < best.score:
                best, order, swaps = draft, other, 1
            else:
                swaps += 1
        return best

    def _holders(self, problem: Problem, task: int) -> dict[int, list[int]]:
        """For each data centre, the places in the scan of VMs beside an external input."""
        file_servers = problem.submission.file_servers
        places: dict[int, list[int]] = {}
        for server in {file_servers[file] for file, _ in problem.graph.external[task]}:
            places.setdefault(self._centre_of_server[server], []).extend(self._places[server])
        return {centre: sorted(places[centre]) for centre in sorted(places)}

    def _neighbour(self, order: list[int], peers: dict[int, list[int]], swaps: int) -> list[int]:
        order = list(order)
        for task in self.random.choice(list(peers), swaps).tolist():
            others = [other for other in peers[task] if other != task]
            a, b = order.index(task), order.index(others[self.random.integers(len(others))])
            order[a], order[b] = order[b], order[a]
        return order

    def _decode(
        self,
        problem: Problem,
        order: list[int],
        limits: list[float],
        holders: list[dict[int, list[int]]],
    ) -> Draft:
        draft = Draft(problem, self.free)
        count = len(self.system.centres)
        scales = len(self.system.frequencies) > 1
        cheapest_in: list[int] = problem.tariff.prices.argmin(axis=0).tolist()
        draws = self.random.random((len(order), self._passes, 2)).tolist()
        for task in swept(order, problem.graph.parents):
            draft.consider(task)
            limit, near = limits[task], holders[task]
            until = max(limit, draft.ready + 1)
            if draft.ready // HOUR == limit // HOUR == until // HOUR:
                centres = {cheapest_in[problem.tariff.column(limit)]}
            else:
                means = [centre.prices.mean(draft.ready, until) for centre in self.system.centres]
                centres = {means.index(min(means))}
            for x, y in draws[task]:
                centres.add(int(x * count))
                centres.add(list(near)[int(y * len(near))] if near else int(y * count))
            vm = self._choose(draft, limit, centres, near)
            draft.place(vm, self._frequency(draft, vm, limit) if scales else 1.0)
        return draft

    def _choose(
        self, draft: Draft, limit: float, centres: set[int], near: dict[int, list[int]]
    ) -> int:
        feasible = (draft.finishes <= limit)[self._scan].tobytes()
        candidates = []
        for centre in centres:
            first = feasible.find(1, self._bounds[centre], self._bounds[centre + 1])
            if first >= 0:
                candidates.append(self._vm_at[first])
                for place in near.get(centre, ()):
                    if place > first and feasible[place]:
                        candidates.append(self._vm_at[place])
                        break
        if not candidates:
            return draft.earliest()
        cost_of, start, finish = draft.problem.tariff.cost, draft.starts.item, draft.finishes.item
        best, lowest = 0, math.inf
        for vm in sorted(candidates):
            if (cost := cost_of(vm, start(vm), finish(vm))) < lowest:
                best, lowest = vm, cost
        return best

    def _frequency(self, draft: Draft, vm: int, limit: float) -> float:
        finish = draft.finish_at(vm, 1.0)
        allowed = finish + _SLACK_FOR_SLOWING * (limit - finish)
        slow = (f for f in self.system.frequencies if draft.finish_at(vm, f) <= allowed)
        return min(slow, default=1.0)
