"""A SlurmProvider as the arguments of a SlurmCluster."""

import re
import shlex
import subprocess
import sys
from typing import Any

_PARSLS_TIMEOUT = 10
_SINFO_SECONDS = 60
_SET_BOTH = "Set the provider's cores_per_node and mem_per_node."
# Directives that contradict how pilots are started or followed, and what to do about each.
_REFUSED = {
    "--nodes|-N": "Use nodes_per_block.",
    "--ntasks-per-node|--ntasks|-n": "Use cores_per_node.",
    "--array|-a": "Use max_blocks.",
    "--clusters|--cluster|-M": "Log in to that cluster, and start the program there.",
}


def slurm_options(provider: Any) -> dict[str, Any]:
    # The provider has already written its partition, account, GPUs and so on into this text.
    lines = [line.strip() for line in provider.scheduler_options.splitlines()]
    directives = [line.removeprefix("#SBATCH").strip() for line in lines if _is_directive(line)]
    shell = [line for line in lines if line and not line.startswith("#")]
    for flags, advice in _REFUSED.items():
        if value := _value_of(flags, directives):
            flag = flags.partition("|")[0]
            raise NotImplementedError(
                f"Tidemill cannot ask for {flag} {value} or its like. {advice}"
            )
    partition = _value_of("--partition|-p", directives)
    cores, memory = _size_of_a_node(provider, partition, directives)
    options = {
        "queue": partition,
        "nodes": provider.nodes_per_block,
        "cores": cores,
        "processes": cores,
        "memory": memory,
        "walltime": provider.walltime,
        "job_extra_directives": directives,
        "job_script_prologue": [*shell, provider.worker_init],
    }
    if not provider.mem_per_node:
        options["job_directives_skip"] = ["--mem="]  # As in Parsl, the site's default applies.
    if provider.cmd_timeout != _PARSLS_TIMEOUT:
        options["command_timeout"] = provider.cmd_timeout
    if prepend := getattr(provider.launcher, "prepend", ""):
        options["python"] = f"{prepend} {shlex.quote(sys.executable)}"
    return options


def _is_directive(line: str) -> bool:
    return re.match(r"#SBATCH\s+\S", line) is not None


def _value_of(flags: str, directives: list[str]) -> str | None:
    """The last one counts, as it does for Slurm."""
    words = " ".join(directive.partition(" #")[0] for directive in directives)
    found = re.findall(
        rf"(?:^|\s)(?:{flags})(?:=|\s+|(?<=\s-\w)|(?<=^-\w))[\"']?([^\s\"']+)", words
    )
    return found[-1] if found else None


def _size_of_a_node(provider: Any, partition: str | None, directives: list[str]) -> tuple[int, int]:
    """Parsl's workers find this out when they start. A scaling policy must know it before."""
    cores = int(provider.cores_per_node or _value_of("--cpus-per-task|-c", directives) or 0)
    if not cores and not any(re.search(r"--exclusive(\s|$)", each) for each in directives):
        cores = 1
    memory = int((provider.mem_per_node or 0) * 2**30)
    if cores and memory:
        return cores, memory
    shapes = _shapes_in(partition)
    cores = cores or min(cpus for cpus, _ in shapes)
    return cores, memory or min(size * min(cores, cpus) // cpus for cpus, size in shapes)


def _shapes_in(partition: str | None) -> list[tuple[int, int]]:
    """The cores and bytes of each kind of node."""
    command = ["sinfo", "--noheader", "--exact", "--format=%P %c %m %N"]
    command += [f"--partition={partition}"] if partition else []
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_SINFO_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RuntimeError(f"sinfo could not size the nodes: {error}. {_SET_BOTH}") from None
    rows = re.findall(r"^(\S+) ([1-9]\d*)\+? (\d+)\+? ?(\S*)", done.stdout, re.MULTILINE)
    rows = [row for row in rows if partition or row[0].endswith("*")]
    if not rows:
        where = f"the partition {partition!r}" if partition else "a default partition"
        said = f" ({done.stderr.strip()})" if done.stderr.strip() else ""
        raise RuntimeError(f"sinfo lists no nodes in {where}{said}. Name one that it does list.")
    listed = [(int(cpus), int(size) * 2**20) for _, cpus, size, _ in rows]
    return _shapes_for_jobs(",".join(row[3] for row in rows)) or listed


def _shapes_for_jobs(nodes: str) -> list[tuple[int, int]]:
    """Without the cores and memory that are reserved for the system, which sinfo counts."""
    command = ["scontrol", "--oneliner", "show", "node", nodes]
    try:
        done = subprocess.run(
            command, capture_output=True, errors="replace", timeout=_SINFO_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return []
    shapes = set()
    for line in done.stdout.splitlines():
        # The first of a name counts, since a node's comment may say anything.
        node = {name: int(n) for name, n in reversed(re.findall(r" (\w+)=(\d+)\b", line))}
        if "CPUTot" in node and "RealMemory" in node:
            reserved = node.get("CoreSpecCount", 0) * node.get("ThreadsPerCore", 1)
            cpus = node.get("CPUEfctv", node["CPUTot"] - reserved)  # Slurm 22.05 began to say it.
            shapes.add((cpus, (node["RealMemory"] - node.get("MemSpecLimit", 0)) * 2**20))
    return sorted(shapes)
