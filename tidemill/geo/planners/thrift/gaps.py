"""The times at which VMs are idle."""

from collections.abc import Sequence

import numpy as np

from tidemill.geo.arrays import Floats, Indices

_SHORTEST = 2.0  # Seconds. Shorter gaps would slow every search and hold nothing of worth.


class Gaps:
    """Three arrays with an entry for each gap, in no order. Each VM's last gap never ends."""

    def __init__(self, count: int, now: float, runs: Sequence[tuple[int, float, float]]) -> None:
        """What runs of (VM, start, finish), none of them over, leave of `count` VMs from now on."""
        vms, starts, finishes = np.array(runs, float).reshape(-1, 3).T
        vms = np.concatenate([np.arange(count), vms]).astype(np.intp)
        starts = np.concatenate([np.full(count, -np.inf), starts])
        finishes = np.concatenate([np.full(count, now), finishes])
        order = np.lexsort((starts, vms))
        vms, begins = vms[order], finishes[order]
        ends = np.roll(starts[order], -1)
        ends[ends == -np.inf] = np.inf
        useful = ends - begins >= _SHORTEST
        self._store: tuple[Indices, Floats, Floats] = vms[useful], begins[useful], ends[useful]
        self.vms, self.begins, self.ends = self._store

    def occupy(self, gap: int, start: float, finish: float) -> None:
        begin = self.begins.item(gap)
        self.begins[gap] = finish
        if start - begin < _SHORTEST:
            return
        count = len(self.vms)
        vms, begins, ends = self._store
        if count == len(vms):
            vms, begins, ends = np.tile(vms, 2), np.tile(begins, 2), np.tile(ends, 2)
            self._store = vms, begins, ends
        vms[count], begins[count], ends[count] = vms[gap], begin, start
        self.vms, self.begins, self.ends = vms[: count + 1], begins[: count + 1], ends[: count + 1]
