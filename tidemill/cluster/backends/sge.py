"""Grid Engine's commands as a back end."""

import dataclasses
import getpass
import re
import time
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from xml.etree import ElementTree

from tidemill.cluster.backends.commands import CommandBackend
from tidemill.cluster.backends.faults import by_words
from tidemill.cluster.backends.interface import JobRequest
from tidemill.cluster.core.job_status import EndCause, JobPhase, JobStatus
from tidemill.cluster.options.sge_dialect import SGEDialect
from tidemill.cluster.options.values import clock_seconds

_MOST_SEARCHED = 500


class SGECommands(CommandBackend):
    name = "Grid Engine"
    programs = ("qsub", "qdel")
    dialect = SGEDialect()
    has_dependencies = True
    waits_for_array_jobs = False
    array_index = "$((SGE_TASK_ID - 1))"
    faults = by_words(
        too_many=r"Only \d+ jobs are allowed|more than \d+ tasks|array jobs are not|max_aj_tasks",
        passing=r"unable to (contact|send message to) qmaster|commlib error|try again",
        refusal=r"Unable to run job(?!.*gdi request)|invalid option|Unable to read script|ERROR!",
        cut_off=r"failed receiving gdi|timeout",
    )
    already_ended = r"does not exist|has (registered|deleted)|already in deletion"
    inherited = (
        r"SGE_(TASK|JOB|O_|STD|CWD|HGR|BINDING)|JOB_(ID|NAME|SCRIPT)$|PE(_HOSTFILE)?$|NSLOTS$"
    )

    def _submit(self, request: JobRequest) -> list[str]:
        count, options = len(request.seats), ["-terse"]
        options += [f"-t 1-{count}"] if count > 1 else []
        options += [f"-hold_jid {','.join(request.after)}"] if request.after else []
        command = self.submit_command_for(request.script, SGEDialect.prefix, options)
        done = self.run(*command, request.script)
        answer = r"^(?:Your job(?:-array)? )?(\d+)(?:\.\d+-\d+:\d+)?(?: \(|\s*$)"
        if not (found := re.search(answer, done.stdout, re.MULTILINE)):
            raise self.fault(done)
        return [f"{found[1]}.{n + 1}" for n in range(count)] if count > 1 else [found[1]]

    def _list(self, expected: Sequence[str]) -> list[JobStatus]:
        wanted = self.unfinished.union(expected)
        listing = self._qstat("-r", "-g", "d", "-u", getpass.getuser())
        listed = [each for job in listing.iter("job_list") for each in _statuses(job, time.time())]
        # A job in the error state would stay in the queue for ever.
        stuck = {each.id for each in listed if each.id in wanted and "E" in each.state}
        unknown = [each.id for each in listed if each.id not in wanted and self.is_searching]
        details = self._details([*stuck, *unknown[-_MOST_SEARCHED:]])
        for place, each in enumerate(listed):
            if (job := details.get(each.id.partition(".")[0])) is not None:
                listed[place] = dataclasses.replace(each, script=job.findtext("JB_script_file", ""))
                if each.id in stuck:
                    errors = (message.text or "" for message in job.iter("QIM_message"))
                    self.verdicts[each.id] = "\n".join(errors)
        return self.settled(listed, wanted, stuck)

    def _details(self, ids: Collection[str]) -> dict[str, ElementTree.Element]:
        if not ids:
            return {}
        answer = self._qstat("-j", ",".join({each.partition(".")[0] for each in ids}))
        return {job.findtext("JB_job_number", ""): job for job in answer.iterfind("djob_info/*")}

    def _qstat(self, *options: str) -> ElementTree.Element:
        output = self.checked("qstat", "-xml", *options)
        if "<unknown_jobs" in output:  # That answer is not well formed.
            return ElementTree.Element("unknown_jobs")
        try:
            answer = ElementTree.fromstring(re.sub(r"[\0-\x08\x0b-\x1f]", "", output))
        except ElementTree.ParseError as error:
            raise OSError(f"qstat's answer cannot be read ({error}): {output[:200]}") from None
        if not answer.tag.endswith("job_info"):
            raise OSError(f"qstat failed: {' '.join(''.join(answer.itertext()).split())[:500]}")
        return answer

    def log_names(self, job_id: str) -> list[str]:
        return [f"*.[oe]{job_id}"]


def _statuses(job: ElementTree.Element, now: float) -> Iterator[JobStatus]:
    number, state = job.findtext("JB_job_number", ""), job.findtext("state", "")
    phase = JobPhase.RUNNING if re.search("[rt]", state) else JobPhase.UNKNOWN
    phase = JobPhase.ENDING if "d" in state else JobPhase.PENDING if "w" in state else phase
    asked = (job.findtext(f"hard_request[@name='{name}']", "") for name in ("h_rt", "s_rt"))
    limit = min(filter(None, map(clock_seconds, asked)), default=None)
    start, slots = job.findtext("JAT_start_time"), job.findtext("slots", "")
    used = max(0.0, now - datetime.fromisoformat(start).timestamp()) if start else None
    for task in _tasks(job.findtext("tasks", "")) or [0]:
        yield JobStatus(
            id=f"{number}.{task}" if task else number,
            phase=phase,
            state=state,
            reason="it is held, or an earlier job must end first" if "h" in state else "",
            seconds_left=None if limit is None or used is None else limit - used,
            limit=limit,
            seconds_used=used,
            index=max(0, task - 1),
            cause=EndCause.ITSELF,
            cores=int(slots) if slots.isdigit() else None,
        )


def _tasks(ranges: str) -> list[int]:
    """From a list such as ``1,4-10:2``."""
    spans = re.findall(r"(\d+)(?:-(\d+):(\d+))?", ranges)
    return [n for a, b, step in spans for n in range(int(a), int(b or a) + 1, int(step or 1))]
