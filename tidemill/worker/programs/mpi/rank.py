"""Runs as each rank, gives it its own cores and devices, and becomes the real program.

It is started by its path, with no site packages, so it imports only the standard library.
"""

import json
import os
import signal
import sys

NO_WORLD = 213
NO_WORLD_TEXT = "tidemill: this rank has no MPI world"
# Goes before each of the program's words, since a launcher takes ":" and some options for its own.
SHIELD = "_"
_RANKS = ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "PALS_RANKID", "ALPS_APP_PE")
_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
# How each family of MPI libraries learns its place. Without that, it makes a world of its own.
_NEEDS = {"openmpi": _RANKS[:2], "mpich": _RANKS[2:]}


def _rank(ranks: int, family: str) -> int:
    names = [name for name in _NEEDS.get(family, _RANKS) if name in os.environ]
    sizes = {int(os.environ[name]) for name in _SIZES if name in os.environ}
    if ranks > 1 and (not names or sizes - {ranks}):
        print(NO_WORLD_TEXT, file=sys.stderr)
        sys.exit(NO_WORLD)
    return int(os.environ[names[0]]) if ranks > 1 else 0


def main(plan: str, *shielded: str) -> None:
    """The first word is the task's PATH. The launcher has had another, and may have added to it."""
    each, family, shares = json.loads(plan)
    os.environ["PATH"], *argv = (word.removeprefix(SHIELD) for word in shielded)
    rank = _rank(sum(share[1] for share in shares), family)
    for _, ranks, of_cores, all_cores, devices in shares:
        if rank < ranks:
            cores = all_cores[rank * each : (rank + 1) * each]
            os.environ["TIDEMILL_TASK_CORES"] = ",".join(map(str, cores))
            if devices[rank]:
                os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(devices[rank])
            _pin(cores, of_cores)
            break
        rank -= ranks
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and that is inherited.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)


def _pin(cores: list[int], of_cores: float) -> None:
    """Only where the node's slots are real cores: on a crowded node, sharing them is faster."""
    if hasattr(os, "sched_setaffinity"):
        real = sorted(os.sched_getaffinity(0))
        if max(of_cores, max(cores) + 1) <= len(real):
            os.sched_setaffinity(0, [real[core] for core in cores])


if __name__ == "__main__":
    main(*sys.argv[1:])
