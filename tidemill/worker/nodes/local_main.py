"""The entry point of a local cluster's node. It forks before it imports asyncio."""

import socket

from tidemill.worker.supervisor.forkserver import start_fork_server


def main(owner_descriptor: int, parent: int) -> None:
    fork_server = start_fork_server()

    from tidemill.runtime.fast_loop import run_on_fast_loop
    from tidemill.worker.nodes.local_node import LocalNode

    async def serve() -> None:
        await LocalNode(fork_server, parent).run(socket.socket(fileno=owner_descriptor))

    run_on_fast_loop(serve())
