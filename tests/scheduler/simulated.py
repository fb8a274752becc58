"""Tasks for the simulated cluster, whose values can also be computed serially."""

import hashlib
import pickle
from collections import Counter
from typing import NamedTuple

from tidemill.simulation.cluster import SimulatedCluster
from tidemill.simulation.workers import Result

LARGE = 1_000_000


class Spec(NamedTuple):
    key: object
    seconds: float = 0.0
    nbytes: int = 0
    inputs: tuple = ()
    raises: bool = False
    can_be_pickled: bool = True

    @property
    def call(self):
        return (self.key, pickle.dumps(self), self.inputs)

    def value(self, inputs):
        if self.raises or None in inputs:
            return None
        return hashlib.md5(repr(self.key).encode() + b"".join(inputs)).digest()


class Sim(SimulatedCluster):
    def __init__(self, *args, **kwargs):
        super().__init__(self._compute, *args, **kwargs)
        self.started = []

    @property
    def run_counts(self):
        return Counter(self.started)

    def run(self, *specs, **kwargs):
        self.submit([spec.call for spec in specs], **kwargs)

    def retire(self, *workers, force=False, wait=True):
        self.state.retire(list(workers), force=force, wait=wait)
        self.settle()

    def _compute(self, payload, inputs):
        spec = pickle.loads(payload)
        self.started.append(spec.key)
        return Result(spec.seconds, spec.value(inputs), spec.nbytes, spec.can_be_pickled)
