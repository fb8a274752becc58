"""The entry point of a node that ssh starts. It forks before it imports asyncio."""

import os
import sys

from tidemill.worker.supervisor.forkserver import start_fork_server


def main() -> None:
    # The tunnel gets ssh's input and output to itself, so that no stray print can garble it.
    incoming, outgoing = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    fork_server = start_fork_server()

    from tidemill.runtime.fast_loop import run_on_fast_loop
    from tidemill.worker.nodes.ssh_node import serve

    with fork_server:
        try:
            run_on_fast_loop(serve(fork_server, incoming, outgoing))
        except (OSError, RuntimeError, ValueError) as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
