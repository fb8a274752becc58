"""Taking ranks into the container, or other wrapper, that the job's ``python=`` named.

The worker is inside it, and so are its descendants. But what a batch system starts for it is not.
"""

import os
import shlex
import socket
import sys

_WRAPPER = "TIDEMILL_PYTHON"  # Shell text, as the user wrote it.
_OUTSIDE_PATH = "TIDEMILL_JOB_PATH"  # The job script's PATH, which a container replaces.

# A wrapper may drop the variables, so they also go in by standard input, where no one else can
# read them. Its text may hold paths that are relative to the folder in which the job began.
_ENTER = """exec < <(/usr/bin/env -0)
read -r host < /proc/sys/kernel/hostname
if [[ $host == {host} ]]; then
    pid=$PPID
    while (( pid > 1 && pid != {worker} )) && status=$(< /proc/$pid/status); do
        pid=${{status#*PPid:}}; pid=${{pid%%TracerPid*}}
    done 2> /dev/null
    (( pid == {worker} )) && exec {python} "$@"
fi
cd {folder} 2> /dev/null
PATH={path}:$PATH
{wrapper} "$@\""""


def wrapper() -> str:
    return os.environ.get(_WRAPPER, "").strip()


def python_inside() -> list[str]:
    """The words that start the worker's Python inside the wrapper, from inside it or outside."""
    script = _ENTER.format(
        host=shlex.quote(socket.gethostname()),
        worker=os.getpid(),
        python=shlex.quote(sys.executable),
        folder=shlex.quote(os.environ.get("PWD") or os.getcwd()),
        path=shlex.quote(os.environ.get(_OUTSIDE_PATH) or os.environ.get("PATH", os.defpath)),
        wrapper=wrapper(),
    )
    return ["/bin/bash", "-p", "-c", script, "bash"]  # -p keeps it from reading BASH_ENV.
