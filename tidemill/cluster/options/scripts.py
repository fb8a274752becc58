"""The shell part of a job's script. Users' values are quoted; only their shell lines are shell."""

import json
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from tidemill.cluster.options.request import Request, user_paths
from tidemill.cluster.options.values import CONTROL
from tidemill.config.errors import ConfigError
from tidemill.config.text import quote


def on_one_line(text: str) -> str:
    """Everything but the user's shell lines passes here, wherever it came from.

    Quotes would not do: a batch system reads its directives line by line, whatever the shell sees.
    """
    if found := CONTROL.search(text):
        around = text[max(0, found.start() - 70) : found.end() + 70]
        raise ConfigError(
            f"A job script cannot hold the control character {found[0]!r} in {quote(around)}. "
            "Take it out of that option, or use a folder that has none in its path."
        )
    return text


def worker_command(
    request: Request, scheduler_file: Path, tokens: Sequence[str], array_index: str = ""
) -> str:
    flags, limit = request.flags, request.memory_limit
    options = {
        "scheduler-file": scheduler_file,
        "nworkers": request.processes,
        "nthreads": request.threads,
        "memory-limit": None if limit is None else str(limit),
        "death-timeout": f"{request.death_timeout:g}",
        "resources": ",".join(f"{name}={amount!r}" for name, amount in request.resources.items()),
        "interface": request.interface,
        "host": flags.host,
        "worker-port": flags.worker_port,
        "local-directory": request.local_directory,
        "nodes": request.nodes if request.nodes > 1 else None,
        "python": None if request.runs_srun else request.python,
        "jobs": ",".join(tokens),
    }
    words = ["-m", "tidemill", "worker", "--worker-settings", json.dumps(request.worker_settings)]
    for name, value in [*options.items(), *(("path", path) for path in user_paths())]:
        words += [f"--{name}", str(value)] if value else []
    if flags.memory_limit is None and "memory_limit" not in flags.late:
        words.append("--fit-memory")
    # ``python`` may hold a launcher and its arguments.
    python = request.environment.python if request.environment else sys.executable
    parts = [request.python or shlex.quote(python), shlex.join(words), flags.shell_text]
    # The job's own shell fills it in, since a container may drop the batch system's variables.
    parts.append(f'--index "{array_index}"' if len(tokens) > 1 else "")
    return " ".join(filter(None, parts))


def with_rank(command: str, rank: str) -> str:
    """A worker's command for a launcher to start on each node, where ``rank`` is expanded."""
    script = f'exec /usr/bin/env "$@" --rank "{rank}"'
    return f"/bin/sh -c {shlex.quote(script)} sh {command}"


def shell_script(request: Request, header: Sequence[str], command: str) -> str:
    command, header = on_one_line(command), list(map(on_one_line, header))
    # A job's grace period ends when its shell does, so the shell is replaced or outlasts SIGTERM.
    if request.epilogue or re.match(r"\w+=|time ", command):
        run = ["trap : TERM", command, "status=$?", *request.epilogue, 'exit "$status"']
    else:
        run = [f"exec {command}"]
    if request.environment:
        programs = shlex.quote(on_one_line(request.environment.programs))
        run.insert(0, f'export PATH={programs}:"$PATH"')
    # The workers expand these themselves, and a prologue may have set them without exporting.
    if names := re.findall(r"\$\{?([A-Za-z_]\w*)", f"{request.local_directory} {request.python}"):
        run.insert(0, f"export {' '.join(dict.fromkeys(names))}")
    return "\n".join([request.shebang, "", *header, "", *request.prologue, *run, ""])
