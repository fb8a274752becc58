"""What each step showed, in plain words and with its fix. No I/O."""

import enum
import re
from collections.abc import Sequence
from typing import NamedTuple

from tidemill.config.units import format_size
from tidemill.doctor.probe import Node, Software
from tidemill.model.wording import counted

_PACKAGES_SHOWN = 8
_LITTLE_SPACE = 2 * 10**9
_SHARED_FILE_SYSTEMS = ("nfs", "lustre", "gpfs", "beegfs", "ceph", "panfs", "wekafs", "afs", "cifs")
_SET_LOCAL = "Set local-directory to a disk on the node, such as $TMPDIR or /local."
_ASK_LESS = "Set cores and memory, and any resource that a directive asks for, to what a node has."
_ASK_GPUS = "Ask for GPUs as your site's guide does, and set queue to one that has them."
_LEAST_MEMORY = 100 * 10**6  # For a worker.
# By the batch system's words. Each fix names the setting, and the flag with which to try a value.
_REFUSALS = {
    r"was not found|configuration source": (
        "Log in to a login node, or load the batch system's module."
    ),
    r"\[Errno": "Set log-directory and shared-temp-directory to folders that you can write.",
    r"gres|generic resource|gpus?\b": _ASK_GPUS,
    r"account|project|bank|Assoc|allocation": (
        "Set account to a project of yours that has hours left, or try --account NAME."
    ),
    r"time limit|walltime|RUNLIMIT|h_rt|duration": (
        "Set walltime to what the queue allows, or try a shorter one with --walltime."
    ),
    r"partition|queue": "Set queue to one that you may use, or try --queue NAME.",
    r"memory|MEMLIMIT|node configuration|CPU|processors|cores|slots": _ASK_LESS,
}
_DEATHS = {
    r"No module named '?tidemill|needs \S+ \S+ or later": (
        "Install Tidemill in an environment that the nodes can see, or load it in "
        "job-script-prologue. If it has another path there, set python."
    ),
    r"[Pp]reload|No module named": "Install that module where the nodes can see it.",
    r"python[\d.]*: (No such file|not found|command not found)|shared libraries|GLIBC": (
        "The node cannot run this Python. Load its module in job-script-prologue, or set python "
        "to one that the nodes have."
    ),
    r"scheduler file|left no log|open output file|as standard (output|error)": (
        "Set shared-temp-directory, and log-directory if you have set it, to a folder that the "
        "nodes can see too."
    ),
    r"[Cc]annot make a folder": _SET_LOCAL,
    r"unsatisfiable|OUT_OF_MEMORY": _ASK_LESS,
    r"trying to connect|Connecting to the scheduler\.\s*$": (
        "The node cannot reach this machine. Set interface to a network that the nodes share "
        "with it; this machine has {interfaces}. If a firewall is in the way, run your program "
        "in a job, or give scheduler-options a port that is open."
    ),
    r"still running": "Check that job-script-prologue ends, or wait longer with --timeout.",
}


class Verdict(enum.Enum):
    GOOD = "ok"
    NOTE = "note"  # It works, but may not be what the user wants.
    FAILED = "FAILED"
    WAITING = "..."


class Finding(NamedTuple):
    step: str
    verdict: Verdict
    text: str
    fix: str = ""


def of_memory(limit: int) -> list[Finding]:
    if not 0 < limit < _LEAST_MEMORY:
        return []
    text = f"Each worker would have {format_size(limit)}, which is too little for Python itself."
    return [Finding("Settings", Verdict.FAILED, text, "Raise memory. It needs a unit, as in 4GB.")]


def refused(words: str) -> Finding:
    words = words.partition("\nusage:")[0]  # That would name every option.
    fixes = (fix for pattern, fix in _REFUSALS.items() if re.search(pattern, words, re.IGNORECASE))
    usual = "Compare the directives above with an example in your site's guide."
    return Finding("Accepted", Verdict.FAILED, words, next(fixes, usual))


def never_started(waited: str, reason: str) -> Finding:
    fix = "Wait longer with --timeout, or use your site's queue for short jobs if it has one."
    if re.search(r"Never Run|no match found|Limit|Config|Constraints", reason):
        fix = f"It may never start. {_ASK_LESS} Check walltime against the site's limit too."
    return Finding("Started", Verdict.FAILED, f"It did not start in {waited}. {reason}", fix)


def never_connected(report: str, interfaces: Sequence[str]) -> Finding:
    """``report`` ends with the job's log."""
    usual = "Mend what the log shows. It is often a line of job-script-prologue."
    fix = next((fix for pattern, fix in _DEATHS.items() if re.search(pattern, report)), usual)
    return Finding(
        "Connected", Verdict.FAILED, report, fix.format(interfaces=", ".join(interfaces))
    )


def of_log(log: str) -> list[Finding]:
    """A shell goes on after a line that fails."""
    lines = re.findall(r"(?m)^.*(?:command not found|No such file|rror[: ]).*$", log)
    if not lines:
        return []
    text = "\n".join(["The job's log has errors.", *lines[:_PACKAGES_SHOWN]])
    return [
        Finding("Log", Verdict.NOTE, text, "Mend job-script-prologue, if they come from there.")
    ]


def of_software(there: Software, here: Software) -> list[Finding]:
    fix = "Use one environment on both: remove the setting python, or activate it in the prologue."
    text = f"The node runs Python {there.version}, from {there.python}."
    if there.version.split(".")[:2] != here.version.split(".")[:2]:
        text += f" This is {here.version}, so your functions cannot be sent there."
        return [Finding("Python", Verdict.FAILED, text, fix)]
    python = Finding("Python", Verdict.GOOD, text)
    differences = [
        f"{name} ({there.packages.get(name, 'missing')} there, {version} here)"
        for name, version in sorted(here.packages.items())
        if there.packages.get(name) != version
    ]
    if not differences:
        text = f"All {len(here.packages)} have the same version there."
        return [python, Finding("Packages", Verdict.GOOD, text)]
    more = len(differences) - _PACKAGES_SHOWN
    text = f"These differ: {', '.join(differences[:_PACKAGES_SHOWN])}"
    text += f" and {more} more." if more > 0 else "."
    return [python, Finding("Packages", Verdict.NOTE, text, fix)]


def of_folders(node: Node, folder: str, wanted: str) -> list[Finding]:
    """``wanted`` is the setting local-directory."""
    parent = re.sub(r"/tidemill-node-.*", "", node.scratch)
    text = f"Large results go in {parent}, which has {format_size(node.scratch_free)} free."
    problem = ""
    if node.scratch_kind == "memory":
        problem = "It is in memory, so they count against the job's."
    elif node.scratch_kind.removeprefix("fuse.").startswith(_SHARED_FILE_SYSTEMS):
        problem = f"It is on a shared file system ({node.scratch_kind}), which is slow for this."
    elif node.scratch_free < _LITTLE_SPACE:
        problem = "That is little."
    elif "$" in wanted and parent == "/tmp":
        problem = f"Check that the node defines the variable in {wanted}."
    scratch = Finding("Scratch", Verdict.GOOD, text)
    if problem:
        scratch = Finding("Scratch", Verdict.NOTE, f"{text} {problem}", _SET_LOCAL)
    if node.sees_folder:
        return [scratch]
    text = f"The node has no {folder}, so tasks cannot import or open what is in it."
    fix = "Work in a shared folder, or send files with client.upload_file and File."
    return [scratch, Finding("Folder", Verdict.NOTE, text, fix)]


def of_devices(node: Node, expects_gpus: bool, declared: float, directive: str) -> Finding:
    ask = f"For GPU tasks, add {directive} to job-extra-directives, and choose a queue with GPUs."
    if node.devices:
        text = f"The job has {counted(len(node.devices), 'GPU')}: {', '.join(node.devices)}."
        return Finding("Devices", Verdict.GOOD, text)
    if declared:
        text = f"You declare {declared:g} for each worker, but the batch system names none."
        if node.has_device_files:
            fix = f"Unless the node is all yours, they may be another job's. {ask}"
            return Finding("Devices", Verdict.NOTE, text, fix)
        return Finding("Devices", Verdict.FAILED, f"{text} The node seems to have no GPU.", ask)
    if expects_gpus:
        text = "The job asked for GPUs, but no variable such as CUDA_VISIBLE_DEVICES names any."
        fix = "If the node is all yours, declare its GPUs with resources: {gpus: N}."
        return Finding("Devices", Verdict.FAILED, text, fix)
    if node.has_device_files:
        return Finding("Devices", Verdict.NOTE, "The node has GPUs, but the job has none.", ask)
    return Finding("Devices", Verdict.GOOD, "The job asked for no GPU, and has none.")
