"""Scheduler, workers, jobs and policy together under seeded faults, on the virtual clock.

    python -m tests.simulation.chaos FIRST COUNT

runs COUNT seeds from FIRST on, and names each that fails. The same seed always does the same.
"""

import hashlib
import math
import random
import sys
import traceback

from tests.scheduler.simulated import LARGE, Sim, Spec
from tests.simulation.unreliable import UnreliableSite
from tidemill.adaptive.pools import MAIN
from tidemill.cluster.core.events import AttachScaler, Refresh
from tidemill.cluster.core.job_status import EndCause
from tidemill.model.resources import parse_needs
from tidemill.protocol.messages import CANCELLED, FAILED, PENDING
from tidemill.scheduler.core.entities import Constraint, Options
from tidemill.scheduler.core.state import Rules
from tidemill.simulation.batch_system import Partition
from tidemill.simulation.rules import Base, Default

ACTIONS = ["submit"] * 4 + ["wait"] * 6
ACTIONS += ["release", "cancel", "kill_worker", "preempt", "evict", "rescale", "reserve", "pause"]
ACTIONS += ["crash", "limit_spending"]
NEEDS = [{}] * 5 + [{"cores": 2}, {"ranks": 2}, {"gpus": 1}, {"memory": 6e8}]
PATIENCE = 10_000


class Chaos:
    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        rules = Rules(1000, chance.choice([1.0, 1.1]), inline_budget=chance.choice([200, 10**8]))
        self.sim = Sim(rules, seed=seed, latency=chance.choice([1e-4, 0.01, 0.2]))
        pools = {
            name: Partition(
                cores=chance.choice([2, 3]),
                most_jobs=3,
                queue_wait=chance.choice([0, 2, 20]),
                walltime=chance.choice([math.inf, 30]),
                resources=resources,
                min_cores=random.Random(f"{seed} {name}").choice([None, 1, 2]),
            )
            for name, resources in ((MAIN, {}), ("gpu", {"gpus": 1}))
        }
        rule, faults = (
            chance.choice([Default(interval=1), Default(), Base()]),
            chance.choice([0, 0.2]),
        )
        self.site = UnreliableSite(self.sim, pools, rule, faults=faults, seed=seed)
        self.most_spent = math.inf
        self.expected, self.held = {}, []

    def play(self):
        """Returns a digest of everything that happened."""
        sim = self.sim
        for _ in range(self.chance.randint(10, 30)):
            getattr(self, self.chance.choice(ACTIONS))()
            self.site.provisioner.validate()
            assert self.spent() <= self.most_spent, "The budget is exceeded."
        for scaler in self.site.scalers.values():
            scaler.settings.maximum = scaler.settings.maximum or scaler.pool.per_job
        self.site.handle(AttachScaler(self.site.scalers[MAIN], budget=None))
        deadline = sim.clock.now + PATIENCE
        sim.clock.advance_until(
            lambda: (not self.site.jobs.alive and self.is_done()) or sim.clock.now > deadline
        )
        sim.clock.advance(PATIENCE)
        assert self.is_done() and not self.site.jobs.alive, "It hangs, or keeps jobs."
        assert not self.site.provisioner.table.jobs, "It believes in jobs that are gone."
        self.check_results()
        return hashlib.md5(repr((sim.started, self.site.log)).encode()).hexdigest()

    def check_results(self):
        sim = self.sim
        for key in self.held:
            assert sim.value(key) == self.expected[key], (key, sim.outcomes[key])
            assert self.expected[key] is not None or sim.outcomes[key][0] == FAILED
        sim.release(self.held)
        sim.clock.advance(PATIENCE)
        assert not sim.state.graph.tasks and not any(sim.stores.values()), "Something is left."

    def is_done(self):
        return all(self.sim.outcomes.get(key, (PENDING,)) != (PENDING,) for key in self.held)

    def some(self, items, most):
        return self.chance.sample(list(items), min(len(items), self.chance.randint(1, most)))

    def submit(self):
        chance, specs = self.chance, []
        for _ in range(chance.choice([1, 2, 6])):
            inputs = tuple(self.some(self.held[-8:], 3)) if chance.random() < 0.6 else ()
            seconds, nbytes = chance.choice([0, 0.001, 0.1, 2, 8]), chance.choice([0, 1000, LARGE])
            specs.append(
                spec := Spec(len(self.expected), seconds, nbytes, inputs, chance.random() < 0.02)
            )
            self.expect(spec)
        constraint = self.constraint()
        options = Options(chance.choice([0, 0, 1]), 0, constraint, is_program=chance.random() < 0.3)
        self.sim.run(*specs, kind=chance.choice("ab"), options=options)

    def expect(self, spec):
        self.expected[spec.key] = spec.value([self.expected[key] for key in spec.inputs])
        self.held.append(spec.key)

    def constraint(self):
        return Constraint(needs=parse_needs(self.chance.choice(NEEDS)))

    def wait(self):
        self.sim.clock.advance(self.chance.choice([0.01, 0.5, 3, 15]))

    def release(self, keys=None):
        keys = self.some(self.held, 4) if keys is None else keys
        self.held = [key for key in self.held if key not in keys]
        self.sim.release(keys)

    def cancel(self):
        self.sim.state.cancel(self.sim.client, self.some(self.held, 2), False, "chaos")
        self.sim.settle()
        self.release(
            [key for key in self.held if self.sim.outcomes.get(key, b"")[:1] == (CANCELLED,)]
        )

    def workers(self):
        return self.some(self.sim.state.roster.workers.values(), 2)

    def kill_worker(self):
        for worker in self.workers():
            self.sim.kill_worker(worker, restart=True)

    def pause(self):
        for worker in self.workers():
            self.set_paused(worker, True)
            self.sim.clock.after(2, lambda worker=worker: self.set_paused(worker, False))

    def set_paused(self, worker, is_paused):
        if worker.address in self.sim.state.roster.workers:
            self.sim.state.pause(worker, is_paused)
            self.sim.settle()

    def preempt(self):
        for job in self.some(self.site.jobs.alive.values(), 2):
            self.site.jobs.end(job, self.chance.choice([EndCause.OUTSIDE, EndCause.MACHINE]))

    def crash(self):
        """The verdict counts against the tasks that ran there."""
        for job in self.some([each for each in self.site.jobs.alive.values() if each.node], 1):
            self.site.jobs.end(job, EndCause.ITSELF)

    def limit_spending(self):
        limit = self.chance.choice([100, 300])
        self.site.handle(AttachScaler(self.site.scalers[MAIN], budget=limit))
        if not self.site.faults:  # Else a job that cannot be cancelled runs on.
            self.most_spent = self.spent() + limit

    def spent(self):
        return sum(each.core_seconds(self.sim.clock.now) for each in self.site.jobs.history)

    def evict(self):
        for worker in self.workers():
            self.sim.retire(*worker.node.workers, force=True, wait=False)

    def rescale(self):
        scaler = self.chance.choice(list(self.site.scalers.values()))
        scaler.settings.maximum = scaler.pool.per_job * self.chance.randint(0, 3)
        self.site.handle(Refresh())

    def reserve(self):
        self.site.scalers[MAIN].reserve(self.chance.randint(1, 6), self.sim.clock.now + 10)
        self.site.handle(Refresh())


class Endings(Chaos):
    """Nodes that come by hand with little time left, so that tasks move from queue to queue."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.sim = Sim(Rules(1000, durations={"0.1": 0.1, "8": 8}), seed=seed)
        self.is_varied = self.chance.random() < 0.5
        self.inputs = set()
        self.expected, self.held = {}, []

    def play(self):
        actions = ["submit"] * 6 + ["wait", "add_node", "kill_node"] * 2 + ["cancel"]
        for _ in range(self.chance.randint(20, 50)):
            getattr(self, self.chance.choice(actions))()
        for _ in list(self.sim.state.nodes):
            self.kill_node()
            self.wait()
        self.sim.add_node(2)
        self.sim.clock.advance()
        self.check_results()
        return hashlib.md5(repr(self.sim.started).encode()).hexdigest()

    def submit(self):
        """Urgent tasks make large inputs, and others queue for them."""
        chance, is_input = self.chance, self.chance.random() < 0.3
        inputs = () if is_input else tuple(self.some(self.inputs.intersection(self.held), 1))
        for _ in range(1 if is_input else chance.randint(1, 3)):
            seconds = 0.1 if is_input else chance.choice([0.1, 8])
            spec = Spec(len(self.expected), seconds, LARGE * is_input, inputs)
            self.expect(spec)
            self.inputs.update([spec.key] * is_input)
            self.sim.run(spec, kind=str(seconds), options=Options(is_input, 0, self.constraint()))

    def constraint(self):
        chance = self.chance
        if not self.is_varied:
            return Constraint()
        needs = {"memory": chance.uniform(1e8, 1e9), "walltime": chance.uniform(10, 40)}
        needs = parse_needs({name: needs[name] for name in self.some(needs, 2)})
        liked = self.some(self.sim.state.roster.by_name, 2) if chance.random() < 0.3 else ()
        return Constraint(needs, tuple(liked), loose=bool(liked))

    def wait(self):
        self.sim.clock.advance(self.chance.choice([0.15, 0.5, 3]))

    def add_node(self):
        left = self.chance.choice([3, 6, 100])
        self.sim.add_node(self.chance.choice([1, 1, 2]), ends=self.sim.clock.now + left)

    def kill_node(self):
        holders = [node for node in self.sim.state.nodes.values() if node.blobs]
        for node in self.some(holders or self.sim.state.nodes.values(), 1):
            self.sim.kill_node(node)
        self.sim.clock.advance(0.01)


def main(first, count):
    failed, digest = [], hashlib.md5()
    for seed in range(first, first + count):
        try:
            for scenario in (Chaos, Endings):
                digest.update(scenario(seed).play().encode())
        except Exception:
            failed.append(seed)
            print(f"Seed {seed} failed:\n{traceback.format_exc(limit=-4)}", flush=True)
    print(f"{count - len(failed)} of {count} seeds passed. Digest: {digest.hexdigest()}")
    return not failed


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
