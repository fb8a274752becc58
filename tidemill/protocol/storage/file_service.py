"""Serves the scheduler's files to workers that do not share them. Disks are used off the loop."""

import asyncio
import os
from typing import assert_never

from tidemill.protocol.connections.files import (
    FILE_REQUESTS,
    CommitDraft,
    DraftMade,
    FileAnswer,
    FileListing,
    FileRequest,
    ListFiles,
    MakeDraft,
    MakeFolder,
    ReadFile,
    WriteFile,
)
from tidemill.protocol.connections.store import Chunk, End, TransferFailed
from tidemill.protocol.storage.filesystem import LocalFiles
from tidemill.protocol.storage.transfer import Conversation, Unavailable


async def serve_files(peer: Conversation) -> None:
    files = LocalFiles()
    try:
        while True:
            request = await peer.next(FILE_REQUESTS, patient=True)
            try:
                answer = await _carry_out(peer, files, request)
            except OSError as error:
                answer = TransferFailed(str(error).encode(errors="replace").decode())
            await peer.say(answer)
    except Unavailable as error:
        peer.channel.send(TransferFailed(str(error)))
    finally:
        peer.channel.close()
        files.close()


async def _carry_out(peer: Conversation, files: LocalFiles, request: FileRequest) -> FileAnswer:
    match request:
        case ListFiles(path):
            entries = await asyncio.to_thread(files.listing, os.fsdecode(path))
            return FileListing(
                [(os.fsencode(each.name), each.mode, each.size, each.changed) for each in entries]
            )
        case MakeDraft(destination, is_folder):
            draft = await asyncio.to_thread(files.draft_for, os.fsdecode(destination), is_folder)
            return DraftMade(os.fsencode(draft))
        case ReadFile(path):
            chunks = files.read(os.fsdecode(path))
            while chunk := await asyncio.to_thread(next, chunks, b""):
                await peer.say(Chunk(chunk))
        case WriteFile(path, mode, append):
            await _receive(peer, files, os.fsdecode(path), mode, append)
        case MakeFolder(path):
            await asyncio.to_thread(files.make_folder, os.fsdecode(path))
        case CommitDraft(path):
            await asyncio.to_thread(files.commit, os.fsdecode(path))
        case _:
            assert_never(request)
    return End()


async def _receive(
    peer: Conversation, files: LocalFiles, path: str, mode: int, append: bool
) -> None:
    await asyncio.to_thread(files.write, path, [], mode, append)
    await peer.say(End())
    problem = None
    async for chunk in peer.chunks():  # The sender listens again only once it has sent them all.
        try:
            if problem is None:
                await asyncio.to_thread(files.write, path, [chunk], mode, True)
        except OSError as error:
            problem = error
    if problem is not None:
        raise problem
