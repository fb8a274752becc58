"""``python -m tidemill.compat``: runs a program with the stand-in installed."""

import os
import runpy
import sys

from tidemill.compat import install

_USAGE = """\
Usage: python -m tidemill.compat SCRIPT [ARGUMENTS]...
       python -m tidemill.compat -m MODULE [ARGUMENTS]...

Run a program that was written for dask.distributed or dask-jobqueue on Tidemill."""


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(_USAGE)
        return
    is_module = arguments[:1] == ["-m"]
    if not (command := arguments[is_module:]) or command[0].startswith("-"):
        sys.exit(_USAGE)
    if not is_module and not os.path.exists(command[0]):
        sys.exit(f"Error: there is no script {command[0]}. For a module, put -m before its name.")
    sys.argv[:] = command
    if not is_module and not sys.flags.safe_path:  # As Python has it for a script.
        sys.path[0] = os.path.dirname(os.path.realpath(command[0]))
    install()
    if is_module:
        runpy.run_module(command[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(command[0], run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
