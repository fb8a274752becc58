"""ECWSD: slack shared by depth, the cheapest VM in time, and a search over task orders."""

from collections.abc import Sequence

from tidemill.geo.drafts import Draft, Problem
from tidemill.geo.graphs import Graph
from tidemill.geo.planners.queued import QueuedPlanner, descending, swept
from tidemill.geo.submissions import Submission, estimates
from tidemill.geo.system import System
from tidemill.model.subdeadlines import earliest_finishes, split_by_depth, upward_ranks


class Ecwsd(QueuedPlanner):
    def __init__(
        self,
        system: System,
        seed: int | Sequence[int],
        *,
        max_evals: int = 10,
        reach: float = 0.6,
        assume_fastest: bool = False,
    ) -> None:
        super().__init__(system, seed)
        self._max_evals, self._reach = max_evals, reach
        self._speed = float(system.speed.max()) if assume_fastest else None

    def in_order(self, batch: Sequence[Submission]) -> Sequence[Submission]:
        return sorted(batch, key=lambda submission: self._length(submission.graph))

    def draft(self, problem: Problem) -> Draft:
        graph, submission = problem.graph, problem.submission
        seconds = estimates(self.system, graph, self._speed)
        limits = split_by_depth(seconds, graph.parents, submission.release, submission.deadline)
        finishes = earliest_finishes(seconds, graph.parents)
        ranks = upward_ranks(seconds, graph.parents)
        order = descending([ranks[n] - (finishes[n] - seconds[n]) for n in range(len(graph))])
        best = self._decode(problem, order, limits)
        forks = [children for children in graph.children if len(children) > 1]
        left_out, most = 0, min(int(self._reach * len(graph)), len(forks))
        for _ in range(self._max_evals - 1):
            if left_out >= most:
                break
            other = self._neighbour(order, forks, left_out)
            draft = self._decode(problem, other, limits)
            if draft.score < best.score:
                best, order = draft, other
            else:
                left_out += 1
        return best

    def _length(self, graph: Graph) -> float:
        return max(earliest_finishes(estimates(self.system, graph, self._speed), graph.parents))

    def _neighbour(self, order: list[int], forks: list[list[int]], left_out: int) -> list[int]:
        places = {task: place for place, task in enumerate(order)}
        chosen = self.random.permutation(len(forks))[left_out:].tolist()
        for fork, (x, y) in zip(chosen, self.random.random((len(chosen), 2)).tolist(), strict=True):
            others = list(forks[fork])
            a = others.pop(int(x * len(others)))
            b = others[int(y * len(others))]
            places[a], places[b] = places[b], places[a]
        return sorted(places, key=places.__getitem__)

    def _decode(self, problem: Problem, order: list[int], limits: list[float]) -> Draft:
        draft = Draft(problem, self.free)
        for task in swept(order, problem.graph.parents):
            draft.consider(task)
            draft.place(draft.cheapest(limits[task]))
        return draft
