"""LSF's commands as a back end."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from tidemill.cluster.backends.commands import CommandBackend, SiteCommands
from tidemill.cluster.backends.each_node import on_each_node
from tidemill.cluster.backends.faults import by_words
from tidemill.cluster.backends.interface import JobRequest
from tidemill.cluster.core.job_status import EndCause, JobDeferred, JobPhase, JobStatus
from tidemill.cluster.options.directives import directive_value, directives_in
from tidemill.cluster.options.lsf_dialect import LSFDialect
from tidemill.cluster.options.request import Request
from tidemill.cluster.options.values import clock_seconds

_FIELDS = (
    "jobid jobindex stat run_time runtimelimit nalloc_slot pend_reason exit_reason job_description"
)
_PHASES = {
    **dict.fromkeys(("PEND", "PSUSP", "WAIT", "PROV"), JobPhase.PENDING),
    "RUN": JobPhase.RUNNING,
    **dict.fromkeys(("DONE", "EXIT"), JobPhase.ENDED),
}
_CAUSES = {
    r"TERM_(RUNLIMIT|DEADLINE|WINDOW)|run time limit": EndCause.TIME,
    r"TERM_(\w*OWNER|\w*ADMIN|LOAD)|killed by (owner|root)|PREEMPT|preempt": EndCause.OUTSIDE,
    r"TERM_(ZOMBIE|RC_RECALL)|host (is )?(unavail|unreach)": EndCause.MACHINE,
}
_HOSTS = "$(printf '%s %.0s' $LSB_MCPU_HOSTS)"  # It has each host's name, and then its slots.


class LSFCommands(CommandBackend):
    name = "LSF"
    programs = ("bsub", "bkill")
    has_dependencies = True
    array_index = "$((LSB_JOBINDEX - 1))"
    faults = by_words(
        too_many=r"job threshold reached|Job array index too large|MAX_JOB_ARRAY_SIZE",
        passing=r"has been closed|is down|not responding|Cannot connect|try (again )?later"
        r"|daemon internal error|authentication failed",
        refusal=r"Job not submitted|illegal option|Usage:|not a member|No such queue",
        cut_off=r"timed? ?out|Failed in an LSF library call|processing your request",
    )
    already_ended = r"already finished|No matching job|is being terminated|is not found"
    inherited = r"LSB_(JOB(ID|INDEX|NAME|FILENAME|PID)|DJOB_|MCPU_HOSTS|HOSTS|AFFINITY)"

    def __init__(
        self, folder: Path, commands: SiteCommands, dialect: LSFDialect, use_stdin: bool
    ) -> None:
        super().__init__(folder, commands)
        self.dialect, self._use_stdin = dialect, use_stdin

    def environment(self) -> dict[str, str]:
        # Or bsub would wait, and submit long after it had been given up.
        return {"LSB_NTRIES": "1", **super().environment()}

    def script(self, request: Request, command: str) -> str:
        if request.nodes > 1:
            command = on_each_node(self.folder, f'blaunch -z "{_HOSTS}"', command)
        return super().script(request, command)

    def _submit(self, request: JobRequest) -> list[str]:
        path, count, prefix = Path(request.script), len(request.seats), LSFDialect.prefix
        script = path.read_text(errors="surrogateescape")
        if count > 1:  # An array is asked for in the job's name.
            name = dict(LSFDialect.read(directives_in(script, prefix))).get("-J", request.name)
            script = re.sub(rf"(?m)^{prefix} +-J +(\"[^\"]*\"|\S+) *$\n", "", script)
            path.write_text(script, errors="surrogateescape")
        options = [f"-Jd {directive_value(request.script)}"]
        options += [f"-J {directive_value(f'{name}[1-{count}]')}"] if count > 1 else []
        if after := " && ".join(f"ended({each})" for each in request.after):
            options.append(f'-w "{after}"')
        if not (self._use_stdin or self.commands.is_own_submit):
            # Only some sites have bsub read the directives of a file that it is given.
            options[:0] = directives_in(script, prefix)
        command = self.submit_command_for(request.script, prefix, options)
        if self._use_stdin:
            done = self.run(*command, stdin=path.read_text(errors="surrogateescape"))
        else:
            done = self.run(*command, request.script)
        if found := re.search(r"Job <(\d+)> is submitted", done.stdout):
            return [f"{found[1]}[{n + 1}]" for n in range(count)] if count > 1 else [found[1]]
        if request.after and re.search("No matching job|Dependency", self.words_of(done)):
            raise JobDeferred(self.words_of(done))
        raise self.fault(done)

    def _list(self, expected: Sequence[str]) -> list[JobStatus]:
        wanted = self.unfinished.union(expected)
        numbers = [] if self.is_searching else sorted({each.partition("[")[0] for each in wanted})
        if not (numbers or self.is_searching):
            return []
        command = ("bjobs", "-a", "-json", "-o", _FIELDS, *numbers)
        done, records = self.run(*command), []
        if "RECORDS" in done.stdout:  # It fails if any one job is unknown.
            records = json.loads(done.stdout[done.stdout.index("{") :], strict=False)["RECORDS"]
        elif not re.search("No (unfinished )?job found|is not found", self.words_of(done)):
            raise OSError(f"bjobs failed: {self.words_of(done)[-500:]}")
        return self.settled([_status(each) for each in records if "ERROR" not in each], wanted)

    def log_names(self, job_id: str) -> list[str]:
        number, _, index = job_id.rstrip("]").partition("[")
        return [f"tidemill-{number}_{index or 0}.*"]


def _status(record: Mapping[str, str]) -> JobStatus:
    index, state = int(record.get("JOBINDEX") or 0), record["STAT"]
    phase, why = _PHASES.get(state, JobPhase.UNKNOWN), record.get("EXIT_REASON", "")
    limit, used = _seconds(record.get("RUNTIMELIMIT", ""), 60), _seconds(record.get("RUN_TIME", ""))
    if why and phase is JobPhase.ENDED:
        state = "OUT_OF_MEMORY" if re.search("MEMLIMIT|memory usage", why) else f"{state} ({why})"
    causes = (cause for pattern, cause in _CAUSES.items() if re.search(pattern, why))
    cores = record.get("NALLOC_SLOT", "")
    return JobStatus(
        id=f"{record['JOBID']}[{index}]" if index else record["JOBID"],
        phase=phase,
        state=state,
        reason=record.get("PEND_REASON", "").strip(" ;") if phase is JobPhase.PENDING else "",
        seconds_left=None if limit is None or used is None else limit - used,
        limit=limit,
        seconds_used=used,
        script=record.get("JOB_DESCRIPTION", ""),
        index=max(0, index - 1),
        cause=next(causes, EndCause.ITSELF),
        cores=int(cores) or None if cores.isdigit() else None,
    )


def _seconds(shown: str, unit: int = 1) -> float | None:
    """Such as ``90 second(s)`` or ``30.0/host``. A site may choose ``00:01:30`` for both."""
    number = re.match(r"[\d.:]+", shown)
    if number is None:
        return None
    return clock_seconds(number[0]) if ":" in number[0] else float(number[0]) * unit
