"""HTCondor's commands as a back end."""

import contextlib
import json
import re
import shlex
import subprocess
import time
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from tidemill.cluster.backends.commands import CommandBackend
from tidemill.cluster.backends.faults import by_words
from tidemill.cluster.backends.interface import JobRequest
from tidemill.cluster.core.job_status import EndCause, JobPhase, JobStatus
from tidemill.cluster.options.htcondor_dialect import HTCondorDialect, literal, settings_in
from tidemill.cluster.options.request import Request
from tidemill.cluster.options.scripts import shell_script

# HTCondor reads no directives, so the script carries its submit description as text to be skipped.
_BEGIN, _END = ": <<'SUBMIT_DESCRIPTION'", "SUBMIT_DESCRIPTION"
_LIMITS = ("AllowedExecuteDuration", "AllowedJobDuration", "MaxRuntime")
_ATTRIBUTES = ",".join(
    [
        *("ClusterId", "ProcId", "JobStatus", "TidemillScript", "CpusProvisioned", "ServerTime"),
        *("JobCurrentStartDate", "HoldReason", "HoldReasonCode", "RemoveReason"),
        "LastRejMatchReason",
        *_LIMITS,
    ]
)
_STATES = {
    1: ("IDLE", JobPhase.PENDING),
    2: ("RUNNING", JobPhase.RUNNING),
    3: ("REMOVED", JobPhase.ENDED),
    4: ("COMPLETED", JobPhase.ENDED),
    5: ("HELD", JobPhase.PENDING),
    6: ("TRANSFERRING_OUTPUT", JobPhase.ENDING),
    7: ("SUSPENDED", JobPhase.UNKNOWN),
}
_REASONS = {"IDLE": "LastRejMatchReason", "HELD": "HoldReason"}
# Why a job is held: by its user, at its submission or while its files arrive; and for its time.
_WILL_BE_RELEASED, _OUT_OF_TIME = (1, 15, 16), (46, 47)
_OUT_OF_RESOURCES = 34
_HISTORY_RECORDS = "5000"


class HTCondorCommands(CommandBackend):
    name = "HTCondor"
    programs = ("condor_submit", "condor_rm")
    dialect = HTCondorDialect()
    array_index = """$(sed -n 's/^ProcId = //p' "$_CONDOR_JOB_AD")"""
    faults = by_words(
        too_many=r"MAX_JOBS_(PER_OWNER|PER_SUBMISSION|SUBMITTED)",
        passing=r"Can't find address|Failed to connect|try again",
        refusal=r"Submit requirement|Parse error|invalid|Can't open|must |unknown|not a valid"
        r"|denied|disabled|No such",
        cut_off=r"timed? ?out|Failed to commit",
        no_job=r"ERROR",
    )
    already_ended = r"not found|marked for removal|Couldn't find|already (marked|completed)"
    inherited = r"_CONDOR_(ANCESTOR|JOB_|MACHINE_AD|SCRATCH|SLOT|CHIRP|Assigned)"

    def script(self, request: Request, command: str) -> str:
        if "," in str(self.folder):
            raise ValueError(
                f"HTCondor would split {self.folder} at its comma. Give another "
                "shared_temp_directory."
            )
        # On a machine that shares no folder with this one, HTCondor has brought a copy.
        shared = shlex.quote(str(self.folder / "scheduler.json"))
        found = f'f=$_CONDOR_SCRATCH_DIR/scheduler.json; [ -e "$f" ] || f={shared}; echo "$f"'
        command = f'{command} --scheduler-file "$({found})"'
        return shell_script(request, [_BEGIN, *self.header(request), _END], command)

    def _submit(self, request: JobRequest) -> list[str]:
        script, count = Path(request.script), len(request.seats)
        lines = script.read_text(errors="surrogateescape").splitlines()
        header = lines[lines.index(_BEGIN) + 1 : lines.index(_END)]
        description = [
            *self._transfers(header),
            f"executable = {literal(str(script))}",
            f"MY.TidemillScript = {literal(json.dumps(str(script), ensure_ascii=False))}",
            f"queue {count}\n",
        ]
        (path := script.with_suffix(".sub")).write_text(
            "\n".join(description), None, "surrogateescape"
        )
        done = self.run(*self.commands.submit, str(path))
        if not (found := re.search(r"submitted to cluster (\d+)|^(\d+)\.0 - ", done.stdout, re.M)):
            raise self.fault(done)
        return [f"{found[1] or found[2]}.{index}" for index in range(count)]

    def _transfers(self, header: list[str]) -> list[str]:
        """The header, with what takes the connection file along and brings no file back."""
        asked = settings_in(header)
        if asked.get("shouldtransferfiles", "").upper() == "NO":
            return header
        files = [asked.get("transferinputfiles"), literal(str(self.folder / "scheduler.json"))]
        usual = ["should_transfer_files = IF_NEEDED", 'transfer_output_files = ""']
        return [*usual, *header, f"transfer_input_files = {', '.join(filter(None, files))}"]

    def cancel_commands(self, ids: Sequence[str]) -> list[list[str]]:
        has_own = bool(_schedd_in(self.commands.cancel))
        command = [*self.commands.cancel, *([] if has_own else self._schedd)]
        return [[*command, *each] for each in self.batches(ids)]

    def _list(self, expected: Sequence[str]) -> list[JobStatus]:
        wanted = self.unfinished.union(expected)
        ads = self._ask("condor_q", "-constraint", "TidemillScript =!= undefined")
        if gone := wanted - ads.keys():
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):  # It only says why.
                ads |= self._history(gone)
        # Any other hold is for a fault, and the job would stay in the queue for ever.
        held = {job_id for job_id, ad in ads.items() if job_id in wanted and _has_failed(ad)}
        return self.settled([_status(job_id, ad) for job_id, ad in ads.items()], wanted, held)

    def _history(self, ids: Collection[str]) -> dict[str, Mapping[str, Any]]:
        limits = ("-match", str(len(ids)), "-scanlimit", _HISTORY_RECORDS)
        return self._ask("condor_history", *limits, *sorted(ids))

    def _ask(self, program: str, *options: str) -> dict[str, Mapping[str, Any]]:
        output = self.checked(program, *self._schedd, "-json", "-attributes", _ATTRIBUTES, *options)
        return {
            f"{ad['ClusterId']}.{ad['ProcId']}": ad for ad in json.loads(output.strip() or "[]")
        }

    @property
    def _schedd(self) -> list[str]:
        """Each counts its jobs by itself, so a number at another would be another's job."""
        return _schedd_in(self.commands.submit)

    def log_names(self, job_id: str) -> list[str]:
        return [f"tidemill-{job_id}.*"]


def _schedd_in(command: Sequence[str]) -> list[str]:
    flags = {"-name": "-name", "-n": "-name", "-remote": "-name", "-r": "-name", "-pool": "-pool"}
    pairs = ((flags[flag], value) for flag, value in pairwise(command) if flag in flags)
    return [word for pair in pairs for word in pair]


def _has_failed(ad: Mapping[str, Any]) -> bool:
    return ad["JobStatus"] == 5 and ad.get("HoldReasonCode") not in _WILL_BE_RELEASED


def _status(job_id: str, ad: Mapping[str, Any]) -> JobStatus:
    state, phase = _STATES.get(ad["JobStatus"], (str(ad["JobStatus"]), JobPhase.UNKNOWN))
    if _has_failed(ad):
        is_large = ad.get("HoldReasonCode") == _OUT_OF_RESOURCES and "emory" in ad["HoldReason"]
        state = "OUT_OF_MEMORY" if is_large else f"HELD ({ad.get('HoldReason')})"
    numbers = {name: value for name, value in ad.items() if isinstance(value, int | float)}
    limit = min((numbers[name] for name in _LIMITS if name in numbers), default=None)
    start = numbers.get("JobCurrentStartDate") if phase is JobPhase.RUNNING else None
    used = None if start is None else max(0.0, numbers.get("ServerTime", time.time()) - start)
    cause = EndCause.OUTSIDE if "condor_rm" in str(ad.get("RemoveReason")) else EndCause.ITSELF
    return JobStatus(
        id=job_id,
        phase=phase,
        state=state,
        reason=str(ad.get(_REASONS.get(state, ""), "")).strip(),
        seconds_left=None if limit is None or used is None else limit - used,
        limit=limit,
        seconds_used=used,
        script=str(ad.get("TidemillScript", "")),
        index=ad["ProcId"],
        cause=EndCause.TIME if ad.get("HoldReasonCode") in _OUT_OF_TIME else cause,
        cores=int(numbers.get("CpusProvisioned", 0)) or None,
    )
