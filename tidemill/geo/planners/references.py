"""Two planners that are blind to prices."""

from tidemill.geo.drafts import Draft, Problem
from tidemill.geo.planners.queued import QueuedPlanner, descending
from tidemill.geo.submissions import estimates
from tidemill.model.subdeadlines import upward_ranks


class Random(QueuedPlanner):
    def draft(self, problem: Problem) -> Draft:
        draft = Draft(problem, self.free)
        vms = self.random.integers(len(self.free), size=len(problem.graph))
        for task, vm in enumerate(vms.tolist()):
            draft.consider(task)
            draft.place(vm)
        return draft


class Heft(QueuedPlanner):
    def draft(self, problem: Problem) -> Draft:
        draft, graph = Draft(problem, self.free), problem.graph
        for task in descending(upward_ranks(estimates(self.system, graph), graph.parents)):
            draft.consider(task)
            draft.place(draft.earliest())
        return draft
