"""Reading what a campaign has finished as a workflow, whether or not it is running."""

import os

from tidemill.campaign.handle import Campaign
from tidemill.config.text import printable
from tidemill.model.graph import topological_order
from tidemill.protocol.connections.campaign import TraceTasks
from tidemill.workflows.swf import MAX_TASKS
from tidemill.workflows.wfformat import Workflow, WorkflowError, WorkflowTask

_PAGE = 10_000


def read_campaign(path: str | os.PathLike[str]) -> Workflow:
    campaign = Campaign(path)
    if not campaign._folder.exists():
        raise WorkflowError(
            printable(f"{path}: this folder holds no campaign. Name a campaign's folder or a file.")
        )
    finished, parents = dict[str, tuple[str, float, int]](), dict[str, list[str]]()
    last = 0
    while page := campaign._inquire(TraceTasks(last, _PAGE)):
        for last, name, seconds, cores, dependents in page:
            finished[str(last)] = (name, max(0.0, seconds), cores)
            for each in dependents:
                parents.setdefault(str(each), []).append(str(last))
        if len(finished) > MAX_TASKS:
            raise WorkflowError(printable(f"{path}: it has over {MAX_TASKS:,} finished tasks."))
    if not finished:
        raise WorkflowError(printable(f"{path}: no task has finished yet. Try again when one has."))
    graph = {number: tuple(parents.get(number, ())) for number in finished}
    tasks = (
        WorkflowTask(n, *finished[n][:2], graph[n], cores=finished[n][2])
        for n in topological_order(graph)
    )
    return Workflow(printable(campaign._folder.path.name), tuple(tasks))
