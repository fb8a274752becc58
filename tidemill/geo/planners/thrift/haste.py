"""What a task's descendants must pay for haste, the later it finishes."""

import numpy as np

from tidemill.geo.arrays import Floats
from tidemill.geo.graphs import Graph
from tidemill.geo.system import System
from tidemill.model.subdeadlines import depths

# What a second is worth, from nothing to beyond any price, in units of the thriftiest VM's power.
_WORTHS = np.array([0.0, *np.geomspace(0.3, 300, 12), 1e12])


class Haste:
    """For each task (rows) and each worth of a second (columns), the tasks below it.

    At a given worth, each task takes the VM with the best trade of energy for time. Tasks side by
    side share the time that they take, so narrow layers hurry first and wide ones last.
    """

    def __init__(self, system: System, graph: Graph) -> None:
        speeds, powers = np.unique(np.stack([system.speed, system.power]), axis=1)
        energies = powers / speeds
        work, layers = np.array(graph.work), np.array(depths(graph.parents))
        shares = work / np.bincount(layers, work)[layers]
        worths = shares[:, None, None] * _WORTHS[:, None] * powers[energies.argmin()]
        chosen = (energies + worths / speeds).argmin(axis=2)
        fetching = graph.input_bytes * system.seconds_per_byte.max()
        own_seconds = work[:, None] / speeds[chosen] + fetching[:, None]
        own_joules = work[:, None] * (energies[chosen] - energies.min())
        self.seconds: Floats = np.zeros_like(own_seconds)  # Of the longest path below.
        self.joules: Floats = np.zeros_like(own_seconds)  # Its share of the extra energy below.
        children, parents, _ = graph.edge_table
        # A parent from further up is not what the child waits for, so it takes no share.
        is_near = layers[parents] == layers[children] - 1
        weights = is_near * work[parents]
        weights = weights / np.bincount(children, weights, len(graph))[children]
        for layer in range(layers.max(), 1, -1):
            edges = np.flatnonzero(layers[children] == layer)
            below, above = children[edges], parents[edges]
            np.maximum.at(self.seconds, above, self.seconds[below] + own_seconds[below])
            joules = self.joules[below] + own_joules[below]
            np.add.at(self.joules, above, joules * weights[edges, None])
