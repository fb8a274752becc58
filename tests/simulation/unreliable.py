"""A simulated site whose batch system fails, answers late, or leaves jobs out."""

import random

from tidemill.cluster.core import events
from tidemill.cluster.core.job_status import JobDeferred, TooMany, Uncertain
from tidemill.cluster.core.job_table import Cancel, Poll, Submit
from tidemill.simulation.site import Site


class UnreliableSite(Site):
    def __init__(self, *args, faults=0.0, seed=0):
        self.faults, self.chance, self.is_down = faults, random.Random(seed), False
        self.uncertain = 0
        super().__init__(*args)

    def handle(self, event):
        if isinstance(event, (events.Submitted, events.Polled, events.Cancelled)) and self.fails():
            self.cluster.clock.after(3 * self.chance.random(), lambda: Site.handle(self, event))
        else:
            super().handle(event)

    def fails(self):
        return self.chance.random() < self.faults

    def ask_batch_system(self, instruction):
        match instruction:
            case Submit() if self.is_down:
                return events.Submitted(instruction, JobDeferred("It is down."))
            case Submit() if self.fails():
                fault = self.chance.choice([JobDeferred, TooMany, Uncertain, Uncertain])("A fault.")
                if isinstance(fault, Uncertain) and self.chance.random() < 0.7:
                    self.uncertain += len(self.jobs.submit(instruction))
                return events.Submitted(instruction, fault)
            case Cancel() if self.fails():
                return events.Cancelled(instruction.ids, OSError("A fault."))
            case Poll() if self.fails():
                some = [each for each in self.jobs.poll() if not self.fails()]
                return events.Polled(instruction, self.chance.choice([some, OSError("A fault.")]))
        return super().ask_batch_system(instruction)
