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
# By the batch system's words. Each fix names the setting, and the flag with which to try a value.
_REFUSALS = {
    r"was not found": "Log in to a login node, or load the batch system's module.",
    r"account|project|bank|Assoc|allocation": (
        "Set account to a project of yours that has hours left, or try --account NAME."
    ),
    r"time limit|walltime|RUNLIMIT|h_rt|duration": (
        "Set walltime to what the queue allows, or try --walltime 10m."
    ),
    r"partition|queue": "Set queue to one that you may use, or try --queue NAME.",
    r"memory|MEMLIMIT|configuration|CPU|processors|cores|slots|resource": (
        "Set cores and memory to what one node has, or try --cores and --memory."
    ),
}
_DEATHS = {
    r"No module named|ModuleNotFoundError|needs \S+ \S+ or later": (
        "Install Tidemill in an environment that the nodes can see, or load it in "
        "job-script-prologue. If it has another path there, set python."
    ),
    r"python[\d.]*: (No such file|not found|command not found)|shared libraries|GLIBC": (
        "The node cannot run this Python. Load its module in job-script-prologue, or set python "
        "to one that the nodes have."
    ),
    r"scheduler file|left no log|open output file|as standard (output|error)": (
        "Set shared-temp-directory, and log-directory if you have set it, to a folder that the "
        "nodes can see too."
    ),
    r"[Cc]annot make a folder": _SET_LOCAL,
    r"unsatisfiable": "Set cores to what one node has, or try --cores.",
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


def refused(words: str) -> Finding:
    fixes = (fix for pattern, fix in _REFUSALS.items() if re.search(pattern, words, re.IGNORECASE))
    usual = "Compare the directives above with an example in your site's guide."
    return Finding("Accepted", Verdict.FAILED, words, next(fixes, usual))


def never_connected(report: str, interfaces: Sequence[str]) -> Finding:
    """``report`` ends with the job's log."""
    fix = next((fix for pattern, fix in _DEATHS.items() if re.search(pattern, report)), "")
    if not fix and re.search(r"connect to|reach|[Tt]imed out|No scheduler|still running", report):
        fix = (
            "The node cannot reach this machine. Set interface to a network that the nodes share "
            f"with it; this machine has {', '.join(interfaces)}. If a firewall is in the way, run "
            "your program in a job, or give scheduler-options a port that is open."
        )
    usual = "Mend what the log shows. It is often a line of job-script-prologue."
    return Finding("Connected", Verdict.FAILED, report, fix or usual)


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


def of_devices(node: Node, expects_gpus: bool, directive: str) -> Finding:
    ask = f"For GPU tasks, add {directive} to job-extra-directives, and choose a queue with GPUs."
    if node.devices:
        text = f"The job has {counted(len(node.devices), 'GPU')}: {', '.join(node.devices)}."
        return Finding("Devices", Verdict.GOOD, text)
    if expects_gpus:
        text = "The job asked for GPUs, but no variable such as CUDA_VISIBLE_DEVICES names any."
        fix = "If the node is all yours, declare its GPUs with resources: {gpus: N}."
        return Finding("Devices", Verdict.FAILED, text, fix)
    if node.has_device_files:
        return Finding("Devices", Verdict.NOTE, "The node has GPUs, but the job has none.", ask)
    return Finding("Devices", Verdict.GOOD, "The job asked for no GPU, and has none.")
