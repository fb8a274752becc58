"""Records the results of pure tasks in a run directory, and answers from it next time."""

import asyncio
import contextlib
import logging
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias, TypeVar

from tidemill.model.keys import Key
from tidemill.model.wording import counted
from tidemill.protocol.messages import STORED, Call, Lineage, Outcome
from tidemill.protocol.storage.blobs import blob_path
from tidemill.protocol.storage.store import Store
from tidemill.protocol.wire.handshake import Credentials
from tidemill.scheduler.core.entities import Blob, ClientState, Options, Task
from tidemill.scheduler.core.lineages import identity_of, installed_before, with_inputs
from tidemill.scheduler.driver.driver import SchedulerDriver
from tidemill.scheduler.recording.edits import Edits
from tidemill.scheduler.recording.outputs import Outputs
from tidemill.scheduler.recording.run_directory import Record, RunDirectory

logger = logging.getLogger("tidemill.scheduler")

_WRITE_SECONDS = 0.25
_FILES_AT_ONCE = 4
_CLOSE_SECONDS = 600.0
_A_FUTURE = b"tidemill.client.future"  # The first release recorded results that hold one.
_In = TypeVar("_In")
_Out = TypeVar("_Out")
_Finished: TypeAlias = tuple[
    Key, Lineage, bytes, str | None
]  # The last two are its value and file.


class Recorder:
    def __init__(
        self, driver: SchedulerDriver, directory: RunDirectory, credentials: Credentials
    ) -> None:
        self._driver = driver
        self._directory = directory
        self._incoming = Store("incoming", str(directory.path), credentials)
        self._written_files: list[_Finished] = []
        self._copies: set[asyncio.Task[None]] = set()
        self._turns = asyncio.Semaphore(_FILES_AT_ONCE)
        self._reused = self._reused_before = self._reported = 0
        self._is_broken = False
        self.edits = Edits()
        self.outputs = Outputs()
        self._closing = asyncio.Event()
        self._writer = driver.background.spawn(self._keep_writing())
        driver.state.runs.recording.on_large = self._on_large
        if directory.damaged:
            driver.notify(
                f"Some records in {directory.path} are damaged, so their tasks will run again."
            )

    def sift(
        self, client: ClientState, options: Options, calls: Sequence[Call]
    ) -> Iterator[tuple[Options, Sequence[Call]]]:
        """Finish the calls whose results are on record, and yield the others to be submitted."""
        self.edits.tasks_begin()
        if options.lineage.packages is None:
            yield options, calls
            return
        tasks, rest = self._driver.state.graph.tasks, list[Call]()
        is_followed = options.is_program or self.outputs.are_any
        for call in calls:
            if is_followed and not self._driver.state.graph.reusable(
                call[0], options.lineage.origin
            ):
                self.outputs.follow(call[0], call[2], options.is_program)
            if not call[2]:
                if not self._reuse(client, call[0], options.lineage):
                    rest.append(call)
                continue
            if rest:  # They may be its inputs.
                yield options, rest
                rest = []
            lineage = with_inputs(options.lineage, map(tasks.get, call[2]))
            if lineage.packages is None or not self._reuse(client, call[0], lineage):
                is_same = lineage is options.lineage
                yield options if is_same else options._replace(lineage=lineage), [call]
        yield options, rest

    def start_afresh(self) -> None:
        """The workers are being replaced, and will import the user's modules as they are now."""
        if self.edits.find():
            self._driver.state.runs.recording.small.clear()
            self._written_files.clear()
            for copy in self._copies:
                copy.cancel()
        self.edits = Edits()

    async def close(self) -> None:
        """Call while the workers are still there, since they hold the large results."""
        try:
            if self._copies:
                await asyncio.wait(self._copies, timeout=_CLOSE_SECONDS)
            self._closing.set()
            await asyncio.wait([self._writer])
            self._report_reuse()
        finally:
            await self._incoming.close()

    def _reuse(self, client: ClientState, key: Key, lineage: Lineage) -> bool:
        directory, state = self._directory, self._driver.state
        record = directory.find(self._identity(key, lineage))
        if record is None and lineage.packages and installed_before(directory.created, lineage):
            # The first release left packages out of a record's identity.
            record = directory.find(self._identity(key, lineage._replace(packages=())))
        if record is None or _A_FUTURE in record.value or state.graph.reusable(key, lineage.origin):
            return False
        state.provide(client, key, self._outcome_of(record), None, lineage)
        self.outputs.note_result(key, record.value, record.file)
        self._reused += 1
        return True

    def _outcome_of(self, record: Record) -> Outcome:
        if record.file is None:
            return record.value
        name, path = f"r{os.urandom(12).hex()}", self._directory.values / record.file
        os.symlink(path, blob_path(self._driver.store.folder, name))
        return (STORED, name, path.stat().st_size, record.value)

    def _on_large(self, task: Task, blob: Blob) -> None:
        copy = self._driver.background.spawn(self._copy(task, task.options.lineage, blob))
        self._copies.add(copy)
        copy.add_done_callback(self._copies.discard)

    async def _copy(self, task: Task, lineage: Lineage, blob: Blob) -> None:
        state = self._driver.state
        try:
            async with self._turns:
                problem = self._is_broken or await self._incoming.pull(blob.name, blob.sources)
                if isinstance(problem, OSError):
                    raise problem
                if not problem:  # Else its node was lost, and it is recorded when it has run again.
                    draft = blob_path(self._incoming.folder, blob.name)
                    name = await _off_the_loop(self._directory.adopt, draft)
                    self._written_files.append((task.key, lineage, blob.pickled_type, name))
        except OSError as error:
            self._give_up(error)
        finally:
            state.graph.unwant([task], state.runs.recording.holder)
            self._driver.settle()

    async def _keep_writing(self) -> None:
        is_last = False
        while not is_last:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), _WRITE_SECONDS)
            is_last = self._closing.is_set()
            try:
                await self._write_finished()
            except (OSError, sqlite3.Error) as error:
                self._give_up(error)
            except Exception:  # Those tasks will run again, and the rest is still worth recording.
                logger.exception("Some results could not be recorded")
            if self._reused == self._reused_before:  # The submissions have paused.
                self._report_reuse()
            self._reused_before = self._reused

    async def _write_finished(self) -> None:
        recording = self._driver.state.runs.recording
        small, recording.small = recording.small, []
        records, self._written_files = self._written_files, []
        records += [(key, lineage, value, None) for key, lineage, value in small]
        for key, _, value, file in records if self.outputs.are_any else ():
            self.outputs.note_result(key, value, file)
        if records and (edited := await _off_the_loop(Edits.find, self.edits)):
            self._driver.notify_once(
                f"{edited} was edited during this run, so workers may have either version of "
                "it, and further results are not recorded. Call client.restart(), or run again."
            )
        elif records and not self._is_broken:
            await _off_the_loop(self._write, records)

    def _write(self, finished: Sequence[_Finished]) -> None:
        identify = identity_of
        if self.outputs.are_any:
            identify = self._identity
            finished = [each for each in finished if self.outputs.are_its_own(each[0])]
        self._directory.write(
            [(identify(key, lineage), value, file) for key, lineage, value, file in finished]
        )

    def _identity(self, key: Key, lineage: Lineage) -> bytes:
        return identity_of(key, lineage) + self.outputs.stamp(key)

    def _report_reuse(self) -> None:
        if self._reused > self._reported:
            self._reported, path = self._reused, self._directory.path
            self._driver.notify(
                f"Reused {counted(self._reused, 'result')} of an earlier run from {path}. "
                "Delete that folder to discard them."
            )

    def _give_up(self, error: Exception) -> None:
        if not self._is_broken:
            self._is_broken = True
            self._driver.notify(
                f"Cannot write in {self._directory.path}: {error}. The run goes on, but "
                "further results are not recorded. Make room there."
            )


async def _off_the_loop(function: Callable[[_In], _Out], argument: _In) -> _Out:
    try:
        running = asyncio.get_running_loop().run_in_executor(None, function, argument)
    except RuntimeError:  # Python is exiting, and its executors take no more work.
        return function(argument)
    return await running
