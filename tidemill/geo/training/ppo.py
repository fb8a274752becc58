"""Proximal policy optimisation, with generalised advantage estimation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tidemill.geo.arrays import Floats
from tidemill.geo.learning.weights import policy_layers
from tidemill.geo.training.parameters import as_arrays, layer, new_layers, torch

_LAMBDA, _CLIP = 0.95, 0.1
_VALUE_WEIGHT, _ENTROPY_WEIGHT = 0.5, 0.01
_BATCH, _EPOCHS = 64, 4
_TYPICAL_REWARD = 4.0


class Step(NamedTuple):
    state: Floats
    centre: int
    server: int
    reward: float
    is_last: bool  # Of its workflow.


class Learner:
    """It learns on states standardised like `sample`, and folds that into the weights it gives."""

    def __init__(
        self, servers: list[int], sample: Floats, discount: float, random: np.random.Generator
    ) -> None:
        self._discount, self._random = discount, random
        # The value head's outputs stay near 1, so that its loss does not drown the policy's.
        self._value_scale = _TYPICAL_REWARD / (1 - discount)
        self._mean, spread = sample.mean(axis=0), sample.std(axis=0)
        self._scale = np.where(spread > 1e-4, 1 / np.maximum(spread, 0.03), 0.0).astype(np.float32)
        shapes = policy_layers(servers) | {"value.1": (256, 128), "value.2": (128, 1)}
        outputs = {name: shapes.pop(name) for name in ("centre.2", "server.2", "value.2")}
        self._parameters = new_layers(shapes, random) | new_layers(outputs, random, gain=0.01)
        self._optimiser = torch.optim.Adam(self._parameters.values(), lr=3e-4, fused=True)

    def policy(self) -> dict[str, Floats]:
        arrays = as_arrays(self._parameters)
        arrays["trunk.1"] *= self._scale[:, None]
        arrays["trunk.1.bias"] -= self._mean @ arrays["trunk.1"]
        return {name: array for name, array in arrays.items() if not name.startswith("value")}

    def forward(self, states: Floats) -> tuple[Any, Any, Any]:
        """Log-probabilities of data centres and of servers, and values."""
        hidden = torch.from_numpy((states - self._mean) * self._scale)
        for name in ("trunk.1", "trunk.2"):
            hidden = layer(self._parameters, name, hidden).relu()
        centres, servers, values = (
            layer(self._parameters, f"{n}.2", layer(self._parameters, f"{n}.1", hidden).relu())
            for n in ("centre", "server", "value")
        )
        return centres.log_softmax(1), servers.log_softmax(1), values[:, 0]

    def update(self, steps: Sequence[Step]) -> None:
        states = np.stack([step.state for step in steps])
        actions = torch.tensor([(step.centre, step.server) for step in steps])
        with torch.no_grad():
            centres, servers, values = self.forward(states)
        before = _chosen(centres, servers, actions)
        gains = torch.tensor(
            advantages(steps, (values * self._value_scale).tolist(), self._discount)
        )
        targets = values + gains / self._value_scale
        gains = (gains - gains.mean()) / (gains.std(correction=0) + 1e-8)
        for _ in range(_EPOCHS):
            order = self._random.permutation(len(steps))
            for first in range(0, len(steps), _BATCH):
                batch = order[first : first + _BATCH]
                centres, servers, values = self.forward(states[batch])
                ratio = (_chosen(centres, servers, actions[batch]) - before[batch]).exp()
                clipped = ratio.clamp(1 - _CLIP, 1 + _CLIP)
                gain = torch.minimum(ratio * gains[batch], clipped * gains[batch]).mean()
                entropy = -sum((each.exp() * each).sum(1).mean() for each in (centres, servers))
                error = (values - targets[batch]).square().mean()
                self._optimiser.zero_grad()
                (_VALUE_WEIGHT * error - gain - _ENTROPY_WEIGHT * entropy).backward()
                torch.nn.utils.clip_grad_norm_(self._parameters.values(), 1.0, foreach=True)
                self._optimiser.step()


def advantages(steps: Sequence[Step], values: Sequence[float], discount: float) -> list[float]:
    """A rollout ends with a workflow, so nothing follows its last step."""
    gains = [0.0] * len(steps)
    gain = following = 0.0
    for number in reversed(range(len(steps))):
        if steps[number].is_last:
            gain = following = 0.0
        surprise = steps[number].reward + discount * following - values[number]
        gain = gains[number] = surprise + discount * _LAMBDA * gain
        following = values[number]
    return gains


def _chosen(centres: Any, servers: Any, actions: Any) -> Any:
    return (centres.gather(1, actions[:, :1]) + servers.gather(1, actions[:, 1:]))[:, 0]
