"""Reading a trace of any format."""

import os
import re

from tidemill.config.exhaustion import refusing_excess
from tidemill.config.text import UnreadableFile, printable, read_text
from tidemill.workflows.swf import read_job_log
from tidemill.workflows.wfformat import MAX_FILE_SIZE, Workflow, WorkflowError, read_workflow


@refusing_excess(WorkflowError)
def read_trace(path: str | os.PathLike[str], first: int | None = None) -> Workflow:
    """A WfFormat graph, an SWF job log or a campaign's folder. ``first`` limits a log's jobs."""
    is_campaign = os.path.isdir(path)
    try:
        is_log = not is_campaign and re.match(r"\s*[;\d]", read_text(path, MAX_FILE_SIZE))
    except UnreadableFile as error:
        raise WorkflowError(printable(str(error))) from None
    if is_log or os.fspath(path).lower().endswith(".swf"):
        return read_job_log(path, first)
    if first is not None:
        raise WorkflowError("--first is for job logs: a part of a graph is not a graph. Remove it.")
    if is_campaign:
        from tidemill.workflows.campaign_trace import read_campaign

        return read_campaign(path)
    return read_workflow(path)
