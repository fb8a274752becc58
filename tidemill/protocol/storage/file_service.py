"""Serves the scheduler's files to workers that do not share them. Disks are used off the loop."""

import asyncio
import contextlib
import os
from typing import Any

from tidemill.protocol.storage.filesystem import LocalFiles
from tidemill.protocol.storage.transfer import Conversation, Unavailable


async def serve_files(peer: Conversation) -> None:
    files = LocalFiles()
    try:
        with contextlib.suppress(Unavailable):
            while True:
                verb, path, *details = await peer.next(patient=True)
                try:
                    answer = await _carry_out(peer, files, verb, os.fsdecode(path), *details)
                except OSError as error:
                    await peer.say(("error", str(error).encode(errors="replace").decode()))
                else:
                    await peer.say(("answer", answer))
    finally:
        peer.channel.close()
        files.close()


async def _carry_out(
    peer: Conversation, files: LocalFiles, verb: str, path: str, *details: Any
) -> Any:
    if verb == "listing":
        entries = await asyncio.to_thread(files.listing, path)
        return [(os.fsencode(name), *rest) for name, *rest in entries]
    if verb == "read":
        chunks = files.read(path)
        while chunk := await asyncio.to_thread(next, chunks, b""):
            await peer.say(("answer", chunk))
        return b""
    if verb == "write":
        return await _receive(peer, files, path, *details)
    action: dict[str, Any] = {
        "make_folder": files.make_folder,
        "draft_for": files.draft_for,
        "commit": files.commit,
    }
    return os.fsencode(await asyncio.to_thread(action[verb], path, *details) or "")


async def _receive(
    peer: Conversation, files: LocalFiles, path: str, mode: int, append: bool
) -> None:
    await asyncio.to_thread(files.write, path, [], mode, append)
    await peer.say(("answer", None))
    problem = None
    async for chunk in peer.chunks():  # The sender listens again only once it has sent them all.
        try:
            if problem is None:
                await asyncio.to_thread(files.write, path, [chunk], mode, True)
        except OSError as error:
            problem = error
    if problem is not None:
        raise problem
