"""The real scheduler state and provisioner, with a batch system on the virtual clock."""

import itertools

from tests.scheduler.simulated import Sim, Spec
from tidemill.adaptive.history import History
from tidemill.adaptive.pools import MAIN
from tidemill.cluster.core.events import Remember
from tidemill.scheduler.core.entities import Constraint, Options
from tidemill.scheduler.core.state import Rules
from tidemill.simulation.batch_system import Partition
from tidemill.simulation.rules import Default
from tidemill.simulation.site import Site

GPU = Options(constraint=Constraint(needs=(("gpus", 1.0),)))


class Run:
    def __init__(
        self, durations=None, pools=None, prefer="balanced", history=None, unknown=0.5, **partition
    ):
        rules = Rules(durations=durations or {}, unknown_duration=unknown)
        self.sim = Sim(rules, check_invariants=False)
        main = Partition(**{"cores": 1, "most_jobs": 10, "queue_wait": 30, **partition})
        self.site = Site(self.sim, {MAIN: main, **(pools or {})}, Default(prefer=prefer))
        self.site.handle(Remember(history or History(), 0))
        self.clock, self.jobs = self.sim.clock, self.site.jobs.history
        self._numbers = itertools.count()

    def stage(self, kind, count, seconds, after=(), nbytes=0, **options):
        keys = [f"{kind}{next(self._numbers)}" for _ in range(count)]
        self.sim.run(
            *(Spec(key, seconds, nbytes, tuple(after)) for key in keys), kind=kind, **options
        )
        return keys

    def finish(self, keys):
        self.clock.advance_until(lambda: all(key in self.sim.outcomes for key in keys))
        return self.clock.now

    def sizes(self, pool=MAIN):
        return [jobs for _, name, jobs in self.site.log if name == pool]

    def jobs_of(self, pool):
        return [each for each in self.jobs if each.job.seat.pool == pool]

    @property
    def bill(self):
        return sum(job.core_seconds(self.clock.now) for job in self.jobs)

    @property
    def alive(self):
        return len(self.site.jobs.alive)
