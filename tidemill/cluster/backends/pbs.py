"""PBS's commands as a back end."""

import dataclasses
import getpass
import glob
import itertools
import re
import shlex
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from tidemill.cluster.backends.commands import CommandBackend, SiteCommands
from tidemill.cluster.backends.each_node import on_each_node
from tidemill.cluster.backends.interface import JobRequest
from tidemill.cluster.backends.pbs_answers import (
    FAULTS,
    Records,
    array_of,
    parse_job_id,
    parse_records,
    statuses_in,
)
from tidemill.cluster.core.job_status import JobDeferred, JobStatus, TooMany
from tidemill.cluster.options.directives import is_comment
from tidemill.cluster.options.pbs_dialect import PBSDialect
from tidemill.cluster.options.request import Request

_IS_OVER = r"Job has finished|Unknown Job Id"
_MOST_SEARCHED = 500


class PBSCommands(CommandBackend):
    name = "PBS"
    programs = ("qsub", "qdel")
    dialect = PBSDialect()
    has_dependencies = True
    waits_for_array_jobs = False
    array_index = "$PBS_ARRAY_INDEX"
    faults = FAULTS
    already_ended = rf"{_IS_OVER}|invalid for state|nonexistent job id"
    inherited = r"PBS_(JOB|ARRAY|NODE|O_|TASKNUM|ENVIRONMENT|QUEUE|MOMPORT)"

    def __init__(self, folder: Path, commands: SiteCommands) -> None:
        super().__init__(folder, commands)
        self._is_torque: bool | None = None

    def script(self, request: Request, command: str) -> str:
        # PBS starts a job in the home folder, and reads directives only up to the first command.
        head = tuple(itertools.takewhile(is_comment, request.prologue))
        prologue = (*head, 'cd "$PBS_O_WORKDIR"', *request.prologue[len(head) :])
        if request.nodes > 1:  # A job's PATH often lacks PBS's own commands.
            launcher = shlex.quote(shutil.which("pbsdsh") or "pbsdsh")
            command = on_each_node(self.folder, f"{launcher} --", command)
        return super().script(dataclasses.replace(request, prologue=prologue), command)

    def _submit(self, request: JobRequest) -> list[str]:
        count, options = len(request.seats), []
        if count > 1:
            if self._on_torque():  # Its arrays are another thing, and so is its -J.
                raise TooMany("")
            options.append(f"-J 0-{count - 1}")
        if request.after:
            options.append(f"-W depend=afterany:{':'.join(request.after)}")
        command = self.submit_command_for(request.script, PBSDialect.prefix, options)
        done = self.run(*command, request.script)
        if job := parse_job_id(done.stdout):
            return [job.replace("[]", f"[{index}]") for index in range(count)]
        if request.after and re.search(rf"{_IS_OVER}|Job Dependency", self.words_of(done)):
            raise JobDeferred(self.words_of(done))
        raise self.fault(done)

    def _list(self, expected: Sequence[str]) -> list[JobStatus]:
        wanted = self.unfinished.union(expected)
        asked = set(map(array_of, wanted))
        if self.is_searching:
            asked.update(self.checked("qselect", "-u", getpass.getuser()).split()[-_MOST_SEARCHED:])
        records, complaints = self._qstat(sorted(asked))
        if finished := re.findall(r"^qstat: (\S+) Job has finished", complaints, re.MULTILINE):
            records |= self._qstat(finished, "-x")[0]
        return self.settled(statuses_in(records, time.time()), wanted)

    def _qstat(self, ids: Sequence[str], *options: str) -> tuple[Records, str]:
        if not ids:
            return {}, ""
        # Not as JSON, which some releases do not escape, and in which others show only one job.
        self.check(done := self.run("qstat", "-f", "-t", *options, *ids), harmless=_IS_OVER)
        return parse_records(done.stdout), done.stderr

    def _on_torque(self) -> bool:
        if self._is_torque is None:
            done = self.run("qstat", "--version")
            self._is_torque = bool(re.match(r"[Vv]ersion:", done.stdout + done.stderr))
        return self._is_torque

    def log_names(self, job_id: str) -> list[str]:
        number = "[.-]".join(re.findall(r"\d+", job_id.partition(".")[0]))
        return [f"{glob.escape(job_id)}*.[OE][UR]", f"*.[oe]{number}"]
