"""Starting ranks as a step of the worker's Slurm job."""

import glob
import os
import re
import shutil
from collections.abc import Mapping

from tidemill.protocol.messages import Grant
from tidemill.worker.programs.mpi import libraries
from tidemill.worker.programs.mpi.asking import output_of
from tidemill.worker.programs.mpi.libraries import Library

# The pilot's own step holds the whole job, and Tidemill has shared that out already.
_SHARING = ("--overlap", "--whole", "--mem=0", "--cpu-bind=none")
JOB_NODES = "SLURM_JOB_NODELIST"
_ASKS_FOR_GPUS = re.compile(r"--gres|--gpus|-G|--tres-per")


def command(
    words: list[str],
    grant: Grant,
    library: Library,
    likely: Library,
    env: Mapping[str, str],
    hostfile: str,
) -> tuple[list[str], dict[str, str]]:
    """``likely`` is the library to reckon with if the program's own is not known."""
    srun, *own = words
    path = shutil.which(srun, path=env.get("PATH")) or srun
    scontrol = shutil.which("scontrol", path=env.get("PATH")) or "scontrol"
    env = {**env, "SLURM_HOSTFILE": hostfile}
    record = _record_of(scontrol, env.get("SLURM_JOB_ID", ""))
    gpus = _gpus_by_node(scontrol, record)
    nodes = [_node_name(share.host, gpus) for share in grant.shares]
    with open(hostfile, "w") as file:
        for node, share in zip(nodes, grant.shares, strict=True):
            file.write(f"{node}\n" * share.ranks)
    options = [*_SHARING, "--kill-on-bad-exit=1", "--distribution=arbitrary"]
    options += [f"--ntasks={grant.ranks}", "--export=ALL"]
    if not any(map(_ASKS_FOR_GPUS.match, own)):
        options += _gpu_options(record, grant, [gpus.get(node, 0) for node in nodes])
    if env.get("SLURM_MPI_TYPE") in ("", "none"):  # The pilot's own step may have left that.
        del env["SLURM_MPI_TYPE"]
    chosen = re.findall(r"--mpi[= ](\S+)", " ".join(own)) or [env.get("SLURM_MPI_TYPE", "")]
    if not (plugin := chosen[-1]):
        default = _default_plugin(scontrol)
        plugin = _plugin_for(path, default, library, likely)
        options += [f"--mpi={plugin}"] if plugin != default else []
    if plugin == "pmi2" and "I_MPI_ROOT" in env:  # Intel's needs Slurm's library for that.
        env = {**_pmi_library_for_intel(path), **env}
    if plugin.startswith("pmix") and len(nodes) > 1 and JOB_NODES in env:
        env[JOB_NODES] = _narrowed(scontrol, env[JOB_NODES], nodes)
    return [srun, *options, *own], env


def _narrowed(scontrol: str, job_nodes: str, step_nodes: list[str]) -> str:
    """Slurm's PMIx mixes up a node's number in the job with its number in the step.

    Where they differ, two nodes may each wait for the other to connect, and MPI_Init never returns.
    It numbers the job's nodes by this list, so that is to name only the step's.
    """
    in_order = output_of(scontrol, "show", "hostnames", job_nodes).split()
    kept = [node for node in in_order if node in step_nodes]
    return ",".join(kept) if len(kept) == len(set(step_nodes)) < len(in_order) else job_nodes


def _default_plugin(scontrol: str) -> str:
    found = re.search(r"^MpiDefault\s*=\s*(\w+)", output_of(scontrol, "show", "config"), re.M)
    return found[1] if found and found[1] != "none" else ""


def _plugin_for(srun: str, default: str, library: Library, likely: Library) -> str:
    """The site's default, unless the program's library is certain not to work with it."""
    if default and libraries.works_with(library, re.sub(r"_v\d+$", "", default)):
        return default
    listed = output_of(srun, "--mpi=list")
    wanted = library.plugins or likely.plugins or ("pmix",)
    return next((plugin for plugin in wanted if plugin in listed), default)


def _pmi_library_for_intel(srun: str) -> dict[str, str]:
    prefix = glob.escape(os.path.dirname(os.path.dirname(os.path.realpath(srun))))
    for folder in ("lib*", "lib*/slurm", "lib/*-linux-gnu"):
        if found := sorted(glob.glob(f"{prefix}/{folder}/libpmi2.so*")):
            return {"I_MPI_PMI_LIBRARY": found[0]}
    return {}


def _record_of(scontrol: str, job: str) -> str:
    """The id of an array's last job also stands for all the others."""
    records = output_of(scontrol, "--details", "--oneliner", "show", "job", job).splitlines()
    return next((record for record in records if record.startswith(f"JobId={job} ")), "")


def _gpus_by_node(scontrol: str, record: str) -> dict[str, int]:
    counts: dict[str, int] = {}
    for nodes, gres in re.findall(r"\sNodes=(\S+) CPU_IDs=\S* Mem=\S* GRES=(\S*)", record):
        count = sum(map(int, re.findall(r"(?:^|,)gpu(?::[^:,(]+)?:(\d+)(?=[(,]|$)", gres)))
        names = output_of(scontrol, "show", "hostnames", nodes) if "[" in nodes else nodes
        counts.update(dict.fromkeys(names.replace(",", " ").split(), count))
    return counts


def _node_name(host: str, nodes: Mapping[str, int]) -> str:
    """A machine often calls itself by a longer name than Slurm does."""
    short = host.partition(".")[0]
    return short if host not in nodes and short in nodes else host


def _gpu_options(record: str, grant: Grant, counts: list[int]) -> list[str]:
    """The step should hold all that the job has on its nodes, to number them as the workers do.

    A step that asks for nothing repeats the job's request, which is right only if that was by node.
    Slurm misplaces ``--gpus`` among nodes that are listed, so uneven nodes are asked by rank.
    """
    if not re.search(r"\sTresPer(Job|Task|Socket)=\S*gpu", record):
        return []
    if len(set(counts)) == 1 and counts[0]:
        return [f"--gres=gpu:{counts[0]}"]
    each = min(count // share.ranks for count, share in zip(counts, grant.shares, strict=True))
    return [f"--gpus-per-task={each}", "--gpu-bind=none"] if each else ["--gres=none"]
