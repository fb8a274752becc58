"""Training an embedding, as the first half of a graph auto-encoder."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tidemill.geo.arrays import Floats, Indices
from tidemill.geo.learning.weights import EMBEDDING, encoder_layers
from tidemill.geo.training.parameters import as_arrays, layer, new_layers, torch

Example = tuple[Floats, Indices]  # A graph's features and links.
_GRAPHS_IN_A_STEP = 16


def train_encoder(
    name: str, examples: Sequence[Example], epochs: int, random: np.random.Generator
) -> tuple[dict[str, Floats], list[float]]:
    """Return the frozen encoder, and each epoch's loss."""
    everything = np.concatenate([rows for rows, _ in examples])
    mean, spread = everything.mean(axis=0), everything.std(axis=0)
    spread[spread < 1e-9] = 1.0
    encoder = new_layers(encoder_layers(name, len(mean)), random)
    parameters = encoder | new_layers({"decoder": (EMBEDDING, len(mean))}, random)
    optimiser = torch.optim.Adam(parameters.values(), lr=1e-3)
    shuffled = [examples[number] for number in random.permutation(len(examples))]
    batches = [
        _Batch(shuffled[first : first + _GRAPHS_IN_A_STEP], mean, spread)
        for first in range(0, len(examples), _GRAPHS_IN_A_STEP)
    ]
    losses = []
    for _ in range(epochs):
        total = 0.0
        for batch in batches:
            loss = batch.loss(parameters, name, random)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total += loss.item()
        losses.append(total / len(batches))
    scaling = {f"{name}.mean": mean.astype(np.float32), f"{name}.spread": spread.astype(np.float32)}
    return as_arrays(encoder) | scaling, losses


class _Batch:
    """Several graphs as one."""

    def __init__(self, examples: Sequence[Example], mean: Floats, spread: Floats) -> None:
        rows = np.concatenate([rows for rows, _ in examples])
        self._rows = torch.tensor((rows - mean) / spread, dtype=torch.float32)
        sizes = np.array([len(rows) for rows, _ in examples])
        firsts = sizes.cumsum() - sizes
        shifted = [links + first for (_, links), first in zip(examples, firsts, strict=True)]
        links = np.concatenate(shifted, axis=1)
        self._links = torch.tensor(links)
        self._counts = torch.tensor(1 + np.bincount(links.ravel(), minlength=len(rows)))[:, None]
        # For each edge, the nodes of its graph, from which its negative is drawn.
        edges = [each.shape[1] for each in shifted]
        self._range = np.repeat(firsts, edges), np.repeat(firsts + sizes, edges)

    def loss(self, parameters: dict[str, Any], name: str, random: np.random.Generator) -> Any:
        hidden = layer(parameters, f"{name}.1", self._mean(self._rows)).relu()
        codes = layer(parameters, f"{name}.2", self._mean(hidden))
        loss = (layer(parameters, "decoder", codes) - self._rows).square().mean()
        if not self._links.numel():
            return loss
        ends = [*self._links, torch.tensor(random.integers(*self._range))]
        source, linked, drawn = (codes.index_select(0, nodes) for nodes in ends)
        margins = torch.cat([(source * linked).sum(1), -(source * drawn).sum(1)])
        return loss - torch.nn.functional.logsigmoid(margins).mean()

    def _mean(self, values: Any) -> Any:
        a, b = self._links
        totals = values.index_add(0, a, values.index_select(0, b))
        return totals.index_add(0, b, values.index_select(0, a)) / self._counts
