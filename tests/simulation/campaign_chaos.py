"""A campaign whose scheduler is killed at seeded moments, among other faults.

    python -m tests.simulation.campaign_chaos FIRST COUNT

runs COUNT seeds from FIRST on, and names each that fails. The same seed always does the same.
"""

import math
import pickle
import random
import sys
import tempfile
import traceback
from collections import Counter, defaultdict
from pathlib import Path

from tests.scheduler.simulated import LARGE, Spec
from tests.simulation.campaign import STORE, World
from tidemill.cluster.core.job_status import EndCause
from tidemill.model import campaigns
from tidemill.protocol.connections.campaign import AddCommands, ListTasks, Selection
from tidemill.protocol.messages import FAILED, MISSING, STORED
from tidemill.scheduler.core.entities import ClientState, Options
from tidemill.scheduler.keeping import schema
from tidemill.scheduler.keeping.listing import Listing
from tidemill.simulation.batch_system import Partition
from tidemill.simulation.rules import Base, Default
from tidemill.simulation.workers import Result

ACTIONS = ["submit_commands"] * 2 + ["submit_functions"] + ["wait"] * 6
ACTIONS += ["kill"] * 2 + ["light_fuse"] * 2 + ["revive"] * 4
FAULTS = ["preempt", "fill_disk", "long_outage", "cancel"]
RETRIES, MOST_JOBS, PATIENCE = 1, 3, 5000


class CampaignChaos:
    def __init__(self, seed, folder):
        self.chance = chance = random.Random(seed)
        self.is_calm = chance.random() < 0.5  # Nothing goes wrong but the scheduler.
        partition = Partition(
            cores=chance.choice([1, 2]),
            most_jobs=MOST_JOBS,
            queue_wait=chance.choice([0, 2, 20]),
            walltime=math.inf if self.is_calm else chance.choice([math.inf, 90]),
            min_cores=1 if seed % 3 == 2 else None,
        )
        rule = chance.choice([Default(interval=1), Default(), Base()])
        faults = 0 if self.is_calm else chance.choice([0, 0.2])
        self.world = world = World(Path(folder), partition, rule, self.compute, seed, faults)
        world.on_start, world.on_end = self.on_start, self.on_end
        self.specs, self.flaws = {}, {}  # A task fails as many times as it has flaws.
        self.accepted, self.cancelled = [], False
        self.keys, self.at_work, self.endings = {}, set(), defaultdict(list)
        self.failures, self.rounds, self.kills = Counter(), 1, 0

    def play(self):
        """Returns how many times the scheduler was killed."""
        self.revive()
        self.submit_commands()
        for _ in range(self.chance.randint(10, 35)):
            getattr(self, self.chance.choice(ACTIONS + FAULTS * (not self.is_calm)))()
            self.check_jobs()
        self.check_failures(self.finish())
        self.flaws.clear()
        self.rounds += 1
        self.light_fuse()
        while not self.ask(lambda scheduler: scheduler.keeping.requests.retry(Selection())):
            self.calm_down()
        self.wait()
        self.check_results(self.finish())
        self.check_jobs()
        self.world.scheduler.journal.close()
        return self.kills

    # What workers see

    def compute(self, payload, inputs):
        spec = pickle.loads(payload)
        if not isinstance(spec, Spec):
            return Result(0.0, b"barrier")
        if self.failures[spec.key] < self.flaws.get(spec.key, 0):
            return Result(spec.seconds, None)
        return Result(spec.seconds, spec.value(inputs if spec.inputs else []), spec.nbytes)

    def on_start(self, attempt, payload):
        spec = pickle.loads(payload)
        key = self.keys[attempt.task] = spec.key if isinstance(spec, Spec) else attempt.task
        assert key not in self.at_work or not self.is_calm, f"{key} runs twice at once."
        self.at_work.add(key)
        for outcome, machine in self.endings[key]:
            assert not isinstance(outcome, bytes) or self.cancelled, f"{key} had succeeded."
            is_there = outcome and outcome[0] == STORED and outcome[1] in machine.store
            assert not (is_there and machine.is_alive and self.is_calm), f"{key} had succeeded."
        most = (RETRIES + 1) * self.rounds
        assert self.failures[key] < most or self.cancelled, f"{key} has no retry left."

    def on_end(self, attempt, outcome, machine):
        key = self.keys[attempt.task]
        self.at_work.discard(key)
        self.endings[key].append((outcome, machine))
        self.failures[key] += isinstance(outcome, tuple) and outcome[0] == FAILED
        is_cut_short = outcome is None or outcome[:1] == (MISSING,)
        assert not (is_cut_short and self.is_calm), f"{key} was cut short."

    # Actions

    def ask(self, request):
        """Returns whether it was answered."""
        scheduler = self.world.scheduler
        try:
            return bool(scheduler) and scheduler.do(lambda: request(scheduler))
        except OSError:
            assert self.world.is_disk_full
            return False

    def new_spec(self, key, nbytes=0, inputs=()):
        self.flaws[key] = self.chance.choice([0] * 6 + [1, 100])
        self.specs[key] = Spec(key, self.chance.choice([0, 0.001, 0.1, 2, 8, 30]), nbytes, inputs)
        return self.specs[key]

    def submit_commands(self):
        chance, name = self.chance, f"c{len(self.specs)}"
        specs = [self.new_spec(f"{name}-{n}") for n in range(chance.choice([1, 4, 10]))]
        commands = [(str(n), "", pickle.dumps(spec), ()) for n, spec in enumerate(specs)]
        after = chance.sample(self.accepted, min(len(self.accepted), chance.choice([0, 0, 1, 2])))
        request = AddCommands(name, "extend", b"", (), after, commands)
        options = Options(0, RETRIES, is_program=True)
        self.specs.update({spec.key: (spec, after) for spec in specs})
        if self.ask(lambda scheduler: scheduler.keeping.requests.add_commands(request, options)):
            self.accepted += [spec.key for spec in specs]

    def submit_functions(self):
        """A chain, whose values may be too large for the journal."""
        keys, calls = [f"f{len(self.specs)}-{n}" for n in range(3)], []
        for key, inputs in zip(keys, [(), keys[:1], keys[:2]], strict=True):
            spec = self.new_spec(key, self.chance.choice([0, LARGE]), tuple(inputs))
            self.specs[key] = (spec, inputs)
            calls.append(spec.call)

        def submit(scheduler):
            state, client = scheduler.state, ClientState()
            state.submit(client, state.define_function(b"", True), "f", Options(0, RETRIES), calls)
            scheduler.keeping.kept.keep(keys, "f", {})
            state.release(client, keys)
            scheduler.keeping.kept.commit(sync=True)

        if self.ask(submit):
            self.accepted += keys

    def cancel(self):
        chosen = Selection(self.chance.sample(self.accepted, min(len(self.accepted), 2)))
        self.cancelled = True
        self.ask(lambda scheduler: scheduler.keeping.requests.cancel(chosen))

    def wait(self):
        self.world.clock.advance(self.chance.choice([0.01, 0.5, 3, 15]))

    def kill(self):
        if scheduler := self.world.scheduler:
            scheduler.die()

    def light_fuse(self):
        if scheduler := self.world.scheduler:
            scheduler.fuse = self.chance.randint(0, 20)

    def revive(self):
        world = self.world
        if not world.scheduler:
            self.kills += bool(self.specs)
            world.is_disk_full = False
            world.start(self.chance.choice([math.inf] * 4 + [3, 10]), self.chance.random() < 0.5)

    def long_outage(self):
        self.kill()
        self.world.clock.advance(self.chance.choice([100, 1000]))

    def preempt(self):
        if jobs := list(self.world.jobs.alive.values()):
            self.world.jobs.end(self.chance.choice(jobs), EndCause.OUTSIDE)

    def fill_disk(self):
        self.world.is_disk_full = not self.world.is_disk_full

    def calm_down(self):
        self.world.is_disk_full = False
        while not self.world.scheduler:
            self.revive()
        self.world.scheduler.fuse = math.inf

    # Checks

    def finish(self):
        world, deadline = self.world, self.world.clock.now + PATIENCE
        self.calm_down()
        scheduler = world.scheduler
        kept, table = scheduler.keeping.kept, scheduler.site.provisioner.table
        while kept.unfinished or kept.unsaved or world.jobs.alive or table.jobs:
            assert world.clock.now < deadline, "It hangs, or keeps jobs."
            world.clock.advance(5)
        world.clock.advance(15)
        tasks = Listing(scheduler.journal).answer_to(ListTasks(Selection(), 0, 10**6))
        assert {task["key"] for task in tasks} >= set(self.accepted), "A task is lost."
        for task in tasks:
            self.check_attempts(task)
        return {task["key"]: task for task in tasks}

    def check_jobs(self):
        jobs, scheduler = self.world.jobs, self.world.scheduler
        tokens = [each.job.token for each in jobs.history]
        assert len(set(tokens)) == len(tokens), "A job was submitted twice."
        if self.is_calm and scheduler:
            scheduler.site.provisioner.validate()
            known = scheduler.site.provisioner.table.jobs
            assert all(each.job.token in known for each in jobs.alive.values()), "A job is lost."
            staying = [each for each in jobs.alive.values() if not known[each.job.token].spent]
            assert sum(job.cores / job.partition.cores for job in staying) <= MOST_JOBS, (
                "There are too many jobs."
            )

    def check_attempts(self, task):
        """The journal has every start, and how it ended."""
        recorded = [each["state"] for each in task["attempts"]]
        endings = [outcome for outcome, _ in self.endings[task["key"]]]
        assert campaigns.RUNNING not in recorded, task
        if not self.cancelled:
            assert recorded.count(campaigns.FAILED) == self.failures[task["key"]], task
            assert len(recorded) == len(endings) or not self.is_calm, (task, endings)

    def must_fail(self, key):
        _, after = self.specs[key]
        return self.flaws[key] > RETRIES or any(map(self.must_fail, after))

    def check_failures(self, tasks):
        for key, task in tasks.items() if not self.cancelled else ():
            assert task["state"] == ("failed" if self.must_fail(key) else "finished"), task

    def check_results(self, tasks):
        journal, store = self.world.scheduler.journal, self.world.stores[STORE.address]
        for key, task in tasks.items():
            assert task["state"] == campaigns.FINISHED, task
            packed = journal.value("SELECT outcome FROM outcomes WHERE task = ?", task["id"])
            outcome = schema.unpack(packed)
            assert (outcome if isinstance(outcome, bytes) else store[outcome[1]]) == self.value(key)

    def value(self, key):
        spec, _ = self.specs[key]
        return spec.value(list(map(self.value, spec.inputs)))


def play(seed):
    in_memory = "/dev/shm" if Path("/dev/shm").is_dir() else None  # The journal syncs often.
    with tempfile.TemporaryDirectory(dir=in_memory) as folder:
        return CampaignChaos(seed, folder).play()


def main(first, count):
    failed, kills = [], 0
    for seed in range(first, first + count):
        try:
            kills += play(seed)
        except Exception:
            failed.append(seed)
            print(f"Seed {seed} failed:\n{traceback.format_exc(limit=-4)}", flush=True)
    print(f"{count - len(failed)} of {count} seeds passed, with {kills} kills.")
    return not failed


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
