"""Random graphs and faults on the virtual clock. Invariants are checked after every event."""

import random
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.scheduler.simulated import LARGE, Sim, Spec
from tidemill.protocol.messages import CANCELLED, FAILED, HELD
from tidemill.scheduler.core import checkpoints
from tidemill.scheduler.core.entities import Constraint, Options
from tidemill.scheduler.core.state import Rules

CALM = ["submit"] * 6 + ["wait"] * 3 + ["release", "add_node", "retire", "pipeline"]
STORMY = [*CALM, "cancel", "kill_worker", "kill_node", "evict", "retry", "resubmit", "keep"]
GPU = Constraint(needs=(("gpus", 1.0),))
FREQUENT_CHECKPOINTS = {
    "_LEAST_BETWEEN_LOOKS": 10_000,
    "_BETWEEN_LOOKS_FOR_EACH_SEEN": 0,
    "_LEAST_SAVING": 0,
    "_WORTHWHILE": 0.002,
}


class Scenario:
    """Each action takes its details from a seeded generator."""

    def __init__(self, seed, rules, unpicklable=0.0):
        self.unpicklable = unpicklable
        self.chance = random.Random(seed)
        latency = self.chance.choice([1e-4, 0.01, 0.2])
        self.sim = Sim(rules, seed=seed, latency=latency)
        self.specs, self.expected, self.held, self.cancelled = {}, {}, [], False

    def play(self, actions):
        self.add_node()
        for action in actions:
            getattr(self, action)()
        self.sim.add_node(threads=2, resources={"gpus": 1})
        self.sim.clock.advance()

    def some(self, items, most):
        return self.chance.sample(items, min(len(items), self.chance.randint(0, most)))

    def submit(self):
        chance, specs = self.chance, []
        is_chain = chance.random() < 0.3
        durations = chance.choice([[0], [0] * 10 + [0.1], [0, 0, 0.001, 0.02, 0.1, 3]])
        for _ in range(chance.choice([1, 1, 3, 12])):
            spec = Spec(
                key=len(self.specs),
                seconds=chance.choice(durations),
                nbytes=chance.choice([0, 0, 1000, LARGE]),
                inputs=tuple(self.held[-1:] if is_chain else self.some(self.held[-12:], 3)),
                raises=chance.random() < 0.03,
                can_be_pickled=chance.random() >= self.unpicklable,
            )
            self.specs[spec.key] = spec
            self.expected[spec.key] = spec.value([self.expected[key] for key in spec.inputs])
            self.held.append(spec.key)
            specs.append(spec)
        options = Options(priority=chance.choice([0, 0, 0, 1, -1]))
        if chance.random() < 0.2:
            options = options._replace(constraint=GPU)
        self.sim.run(*specs, kind=chance.choice("ab"), options=options)

    def pipeline(self):
        """A chain of quick steps on a large value, of which only the end is kept."""
        specs, inputs = [], tuple(self.some(self.held, 1))
        for _ in range(self.chance.choice([3, 30])):
            seconds = self.chance.choice([0.001] * 20 + [0.01, 0.1])
            spec = Spec(len(self.specs), seconds, LARGE, inputs, self.chance.random() < 0.01)
            self.specs[spec.key], inputs = spec, (spec.key,)
            self.expected[spec.key] = spec.value([self.expected[key] for key in spec.inputs])
            specs.append(spec)
        self.held.append(specs[-1].key)
        self.sim.run(*specs, kind="step")
        self.sim.release([spec.key for spec in specs[:-1]])

    def resubmit(self):
        for spec in self.some(list(self.specs.values()), 4):
            if spec.key not in self.held and set(spec.inputs) <= set(self.held):
                self.held.append(spec.key)
                self.sim.run(spec)

    def wait(self):
        self.sim.clock.advance(self.chance.choice([0.0002, 0.01, 0.05, 1, 10]))

    def release(self):
        keys = self.some(self.held, 8)
        self.held = [key for key in self.held if key not in keys]
        self.sim.release(keys)

    def cancel(self):
        self.sim.state.cancel(self.sim.client, self.some(self.held, 2), False, "a test")
        self.sim.settle()
        gone = [key for key in self.held if self.sim.outcomes.get(key, b"")[:1] == (CANCELLED,)]
        self.held = [key for key in self.held if key not in gone]
        self.sim.release(gone)

    def retry(self):
        self.sim.state.retry(self.some(self.held, 5))
        self.sim.settle()

    def keep(self):
        self.sim.state.fire_and_forget(self.some(self.held, 2))
        self.sim.settle()

    def add_node(self):
        pick = self.chance.choice
        self.sim.add_node(pick([1, 2]), pick([1, 1, 1, 3, 3, 40]), pick([{}, {"gpus": 2}]))

    def workers(self, most):
        return self.some(list(self.sim.state.roster.workers.values()), most)

    def retire(self):
        self.sim.retire(*self.workers(3))

    def evict(self):
        self.sim.retire(*self.workers(2), force=True, wait=False)

    def kill_worker(self):
        for worker in self.workers(2):
            self.sim.kill_worker(worker)

    def kill_node(self):
        for worker in self.workers(2):
            self.sim.kill_node(worker.node)

    def check_results(self):
        for key in self.held:
            tag, *details = self.sim.outcomes[key]
            if self.unpicklable and isinstance(self.sim.outcomes[key], tuple):
                if tag == HELD:
                    assert not self.specs[key].can_be_pickled
                    continue
                if tag == FAILED and details[0].error == "SerializationError":
                    continue  # It had to move.
            assert self.sim.value(key) == self.expected[key], key
            assert self.expected[key] is not None or self.sim.outcomes[key][0] == FAILED

    def check_nothing_is_left(self):
        self.sim.release(self.held)
        self.sim.clock.advance()
        assert not self.sim.state.graph.tasks
        assert not any(self.sim.stores.values())
        assert not self.sim.state.retirements.of
        assert not any(slot.held for slot in self.sim._slots.values())


@settings(max_examples=300)
@given(
    st.integers(0, 2**32),
    st.lists(st.sampled_from(STORMY), min_size=15, max_size=60),
    st.sampled_from([1.0, 1.1, float("inf")]),
    st.sampled_from([0, 3 * LARGE, 10**11]),
    st.sampled_from([0.0, 0.0, 0.1]),
)
def test_results_equal_a_serial_run_whatever_happens(seed, actions, saturation, quota, unpicklable):
    rules = Rules(
        allowed_failures=1000, saturation=saturation, spill_quota=quota, inline_budget=200
    )
    with mock.patch.multiple(checkpoints, **FREQUENT_CHECKPOINTS):
        scenario = Scenario(seed, rules, unpicklable)
        scenario.play(actions)
    scenario.check_results()
    scenario.check_nothing_is_left()


@settings(max_examples=150)
@given(st.integers(0, 2**32), st.lists(st.sampled_from(CALM), min_size=15, max_size=60))
def test_nothing_runs_twice_when_workers_only_come_and_retire(seed, actions):
    scenario = Scenario(seed, Rules())
    scenario.play(actions)
    scenario.sim.retire(*scenario.sim.state.roster.workers.values())
    scenario.sim.clock.advance()
    assert not scenario.sim.state.nodes
    scenario.check_results()
    assert set(scenario.sim.run_counts.values()) <= {1}
    scenario.check_nothing_is_left()
