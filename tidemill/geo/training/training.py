"""Training ECMWS: the two embeddings, then the policy, keeping its best checkpoint."""

import itertools
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tidemill.geo.arrays import Floats
from tidemill.geo.drafts import Draft, Problem
from tidemill.geo.graphs import Graph
from tidemill.geo.learning import features
from tidemill.geo.learning.policy import Arrays, Observer, logits
from tidemill.geo.learning.weights import Weights, as_stored, server_counts
from tidemill.geo.planners.catalogue import tuned_settings
from tidemill.geo.planners.ecmws import Ecmws
from tidemill.geo.planners.references import Random
from tidemill.geo.simulation import simulate
from tidemill.geo.study import grid
from tidemill.geo.submissions import Submission
from tidemill.geo.system import System
from tidemill.geo.training.encoders import Example, train_encoder
from tidemill.geo.training.parameters import torch
from tidemill.geo.training.ppo import Learner, Step

_ROLLOUT = 2048
_ENCODER_EPOCHS = 200
_ENCODER_GRAPHS = 96
_DAYS_AT_ONCE = 12  # A rollout mixes their workflows, or it would know one recipe and one hour.
_CHECKPOINTS = 6
_LARGEST_REWARD = 20.0
# Repeat 0 is tuning's, this one is validation's, and training takes the rest.
_VALIDATION = 1


def train(
    system: System,
    pools: Mapping[grid.Source, Sequence[Graph]],
    seed: int,
    updates: int,
    discount: float,
    say: Callable[[str], None],
) -> Weights:
    torch.set_num_threads(1)  # Batches are too small to share, and sums then keep their order.
    trainer = _Trainer(system, pools, seed)
    encoders = trainer.train_encoders(say)
    observer = Observer(system, encoders, trainer.rules().settings)
    sample = [step.state for _ in range(4) for step in trainer.roll_out(observer, None)]
    learner = Learner(server_counts(system), np.stack(sample), discount, trainer.random)
    marks = {-(-updates * number // _CHECKPOINTS) for number in range(1, _CHECKPOINTS + 1)}
    checkpoints: list[dict[str, Any]] = []
    best, lowest = {}, (np.inf, np.inf)
    rewards: list[float] = []
    for update in range(1, updates + 1):
        steps = trainer.roll_out(observer, learner.policy())
        learner.update(steps)
        rewards.append(float(np.mean([step.reward for step in steps])))
        if update % 10 == 0:
            say(f"Update {update} of {updates}: mean reward {np.mean(rewards[-10:]):.3f}")
        if update in marks:
            stored = as_stored(encoders | learner.policy())
            arrays: dict[str, Floats] = {k: array.astype(np.float32) for k, array in stored.items()}
            violations, cost = trainer.validate(Weights(arrays, {"servers": server_counts(system)}))
            say(f"Checkpoint {update}: validation cost {cost:.4f}, {violations} violations")
            checkpoints.append({"update": update, "violations": violations, "cost": cost})
            if (violations, cost) < lowest:
                best, lowest = arrays, (violations, cost)
    about = {
        "servers": server_counts(system),
        "seed": seed,
        "checkpoints": checkpoints,
        "reserve_cost": trainer.validate(None)[1],
        "rewards": [round(reward, 3) for reward in rewards],
    }
    return Weights(best, about)


class _Day:
    """An instance in progress, whose queues carry over from one workflow to the next."""

    def __init__(self, rules: Ecmws, submissions: Sequence[Submission]) -> None:
        self.rules = rules
        batches = itertools.groupby(submissions, lambda submission: submission.release)
        self.waiting = deque(each for _, batch in batches for each in rules.in_order(list(batch)))
        blind = Random(rules.system, 0)
        costs = []
        for submission in submissions[:: max(1, len(submissions) // 10)]:
            draft = Draft(Problem(rules.system, submission), blind.free)
            for task in range(len(submission.graph)):
                draft.consider(task)
                costs.append(abs(draft.place(int(blind.random.integers(len(blind.free))))))
        self.unit = float(np.mean(costs)) or 1.0


class _Trainer:
    def __init__(
        self, system: System, pools: Mapping[grid.Source, Sequence[Graph]], seed: int
    ) -> None:
        self._system, self._pools, self._seed = system, pools, seed
        self.random = np.random.default_rng([grid.Purpose.TRAINING, seed])
        self._cells = grid.full_grid(list(pools), repeats=1)
        self._repeats = itertools.count(_VALIDATION + 1)
        self._days = [self._new_day() for _ in range(_DAYS_AT_ONCE)]
        for day in self._days:  # So that they do not all begin at midnight.
            for _ in range(self.random.integers(len(day.waiting))):
                day.waiting.popleft()

    def rules(self, weights: Weights | None = None) -> Ecmws:
        return Ecmws(self._system, 0, weights, **tuned_settings("ecmws-reserve"))

    def train_encoders(self, say: Callable[[str], None]) -> dict[str, Floats]:
        system = self._system
        examples: dict[str, list[Example]] = {"tasks": [], "servers": []}
        for _ in range(_ENCODER_GRAPHS):
            day, problem = self._next_workflow()
            limits, _ = day.rules.limits_and_order(problem.submission)
            rows = features.task_features(problem, limits)
            examples["tasks"].append((rows, features.task_links(problem)))
            day.rules.free = day.rules.draft(problem).free
            now = self.random.uniform(problem.submission.release, problem.submission.deadline)
            rows = features.server_features(system, day.rules.free, now)
            examples["servers"].append((rows, features.server_links(system)))
        arrays: dict[str, Floats] = {}
        for name, graphs in examples.items():
            encoder, losses = train_encoder(name, graphs, _ENCODER_EPOCHS, self.random)
            say(f"Embedding of {name}: loss from {losses[0]:.3f} to {losses[-1]:.3f}")
            arrays |= encoder
        return arrays

    def roll_out(self, observer: Observer, policy: Arrays | None) -> list[Step]:
        """Whole workflows, with the reserve rule off. Without a policy, any action is as likely."""
        steps: list[Step] = []
        sizes = len(self._system.centres), max(server_counts(self._system))
        while len(steps) < _ROLLOUT:
            day, problem = self._next_workflow()
            limits, order = day.rules.limits_and_order(problem.submission)
            observer.begin(problem, limits)
            draft = Draft(problem, day.rules.free)
            # The largest logit after adding such noise is a draw from the softmax.
            noise = [self.random.gumbel(size=(len(order), size)) for size in sizes]
            for task in order:
                draft.consider(task)
                state = observer.state(draft, task)
                scores = logits(policy, state) if policy else (0.0, 0.0)
                centre, server = (int((scores[n] + noise[n][task]).argmax()) for n in (0, 1))
                vm = observer.vm(draft, centre, server)
                start, finish = draft.starts.item(vm), draft.finishes.item(vm)
                cost = draft.place(vm)
                lateness = max(0.0, finish - limits[task]) / max(finish - start, 1e-9)
                reward = -(cost + abs(cost) * lateness) / day.unit
                reward = min(max(reward, -_LARGEST_REWARD), _LARGEST_REWARD)
                steps.append(Step(state, centre, server, reward, task == order[-1]))
            day.rules.free = draft.free
        return steps

    def validate(self, weights: Weights | None) -> tuple[int, float]:
        cells = [
            grid.Cell(recipe, grid.COUNTS[0], size, grid.RHOS[2 * n % len(grid.RHOS)], _VALIDATION)
            for n, (recipe, size) in enumerate(self._pools)
        ]
        outcomes = [simulate(self._system, self._instance(c), self.rules(weights)) for c in cells]
        return sum(each.violations for each in outcomes), sum(each.cost for each in outcomes)

    def _instance(self, cell: grid.Cell) -> list[Submission]:
        pool = self._pools[cell.recipe, cell.tasks]
        return grid.make_instance(self._system, pool, cell, grid.Purpose.TRAINING, self._seed)

    def _new_day(self) -> _Day:
        cell = self._cells[self.random.integers(len(self._cells))]
        return _Day(self.rules(), self._instance(cell._replace(repeat=next(self._repeats))))

    def _next_workflow(self) -> tuple[_Day, Problem]:
        number = self.random.integers(len(self._days))
        if not self._days[number].waiting:
            self._days[number] = self._new_day()
        day = self._days[number]
        return day, Problem(self._system, day.waiting.popleft())
