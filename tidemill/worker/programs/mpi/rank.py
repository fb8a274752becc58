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
_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")


def _rank(ranks: int, variables: list[str]) -> int:
    names = [name for name in variables if name in os.environ]
    sizes = {int(os.environ[name]) for name in _SIZES if name in os.environ}
    if ranks > 1 and (not names or sizes - {ranks}):
        print(NO_WORLD_TEXT, file=sys.stderr)
        sys.exit(NO_WORLD)
    return int(os.environ[names[0]]) if ranks > 1 else 0


def _take_variables_from_outside(own: list[str]) -> None:
    """Those that a wrapper has dropped, and the task's own even if it has changed them."""
    for entry in sys.stdin.buffer.read().split(b"\0"):
        name, _, value = os.fsdecode(entry).partition("=")
        if name and (name in own or name not in os.environ):
            os.environ[name] = value
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)


def main(text: str, *shielded: str) -> None:
    """The first words are the task's folder and PATH. The launcher may have had others."""
    plan = json.loads(text)
    folder, path, *argv = (word.removeprefix(SHIELD) for word in shielded)
    if plan["own_variables"] is not None:
        _take_variables_from_outside(plan["own_variables"])
        try:
            os.chdir(folder)
        except OSError as error:
            sys.exit(f"A rank cannot enter {folder}: {error.strerror}. Bind it in the container.")
    os.environ.update(plan["variables"], PATH=path)
    each, shares = plan["cores"], plan["shares"]
    rank = _rank(sum(share[1] for share in shares), plan["rank_variables"])
    for _, ranks, of_cores, all_cores, devices in shares:
        if rank < ranks:
            cores = all_cores[rank * each : (rank + 1) * each]
            os.environ["TIDEMILL_TASK_CORES"] = ",".join(map(str, cores))
            if devices[rank]:
                _show(devices[rank], *plan["device_variables"])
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


def _show(devices: list[str], named: list[str], counted: list[str]) -> None:
    os.environ.update(dict.fromkeys(named, ",".join(devices)))
    os.environ.update(dict.fromkeys(counted, ",".join(map(str, range(len(devices))))))


def _pin(cores: list[int], of_cores: float) -> None:
    """Only where the node's slots are real cores: on a crowded node, sharing them is faster."""
    if hasattr(os, "sched_setaffinity"):
        real = sorted(os.sched_getaffinity(0))
        if max(of_cores, max(cores) + 1) <= len(real):
            os.sched_setaffinity(0, [real[core] for core in cores])


if __name__ == "__main__":
    main(*sys.argv[1:])
