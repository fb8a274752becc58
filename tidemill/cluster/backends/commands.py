"""What the back ends share that drive a batch system through its own commands."""

import dataclasses
import itertools
import os
import re
import subprocess
import threading
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeAlias

from tidemill.cluster.backends import logs
from tidemill.cluster.backends.faults import NOTHING, Faults
from tidemill.cluster.backends.interface import JobBackend, JobRequest, alive_in
from tidemill.cluster.backends.janitor import Janitor
from tidemill.cluster.core.job_status import JobDeferred, JobPhase, JobRefused, JobStatus, Uncertain
from tidemill.cluster.options.directives import directive_words, is_comment
from tidemill.cluster.options.request import Dialect, Request
from tidemill.cluster.options.scripts import shell_script
from tidemill.runtime.devices import DEVICE_VARIABLES

Answer: TypeAlias = subprocess.CompletedProcess[str]


class SiteCommands(NamedTuple):
    """Sites replace the commands that submit and cancel, so they are lists of words."""

    submit: tuple[str, ...]
    cancel: tuple[str, ...]
    timeout: float
    # One that is not the batch system's own gets what dask-jobqueue gives it: a script, or one id.
    is_own_submit: bool = False
    is_own_cancel: bool = False


class CommandBackend(JobBackend):
    """A subclass writes the header, submits and lists, and reads the answers.

    The janitor gets a pickled copy whenever the jobs change, so keep the attributes plain.
    """

    dialect: Dialect
    programs: ClassVar[tuple[str, ...]] = ()  # Those with which it submits and cancels.
    # Whether one job of an array can be waited for, and not only all of them.
    waits_for_array_jobs: ClassVar[bool] = True
    # Shell text for a job's place in its array, from 0. It is empty if there are no arrays.
    array_index: ClassVar[str] = ""
    # What a failed submission means, by the first pattern that is found in its words.
    faults: ClassVar[Faults] = ()
    # A pattern for what the cancel command says of a job that is over, and so needs no cancelling.
    already_ended: ClassVar[str] = NOTHING
    # A pattern for the variables of a job that this program runs in, which must not reach others.
    inherited: ClassVar[str] = NOTHING

    def __init__(self, folder: Path, commands: SiteCommands) -> None:
        self.folder = folder
        self.commands = commands
        self.unfinished = frozenset[str]()  # The jobs that were accepted, and may be alive.
        self.has_submitted = False
        self.verdicts: dict[str, str] = {}  # Why the batch system would not run a job.
        self._has_lost_answer = False
        self._last_listed = frozenset[str]()
        self._log_folders: set[str] = set()
        self._janitor: Janitor | None = None
        self._needs_janitor = True
        self._lock = threading.Lock()

    def serve_campaign(
        self, adopted: Collection[str], log_folders: Iterable[str], is_first: bool
    ) -> None:
        """Its jobs are to outlive this process, as those of the one before have."""
        self._needs_janitor, self._has_lost_answer = False, not is_first
        self._log_folders.update(log_folders)
        self._note(begun=adopted)

    def header(self, request: Request) -> list[str]:
        return self.dialect.header(request)

    def script(self, request: Request, command: str) -> str:
        return shell_script(request, self.header(request), command)

    def check_part(self, pool: str, request: Request) -> None:
        """Raise ``WholeNodesOnly``, once for a pool, if a job that small would save nothing."""

    def submit(self, request: JobRequest) -> list[str]:
        if self._janitor is None and self._needs_janitor:
            self._janitor = Janitor(self.folder, self)
        self._log_folders.add(request.log_directory)
        try:
            ids = self._submit(request)
        except FileNotFoundError as error:
            raise JobRefused(
                f"{error.filename} was not found. Run this on a login node of {self.name}."
            ) from None
        except subprocess.TimeoutExpired as error:
            self._has_lost_answer = True
            raise Uncertain(f"{error.cmd[0]} did not answer within {error.timeout:g} s.") from None
        except Exception as error:
            self._has_lost_answer |= not isinstance(error, JobRefused | JobDeferred)
            raise
        self.has_submitted = True
        self._note(begun=ids)
        return ids

    def _submit(self, request: JobRequest) -> list[str]:
        """Return an id for each of the request's seats, or raise ``self.fault(answer)``."""
        raise NotImplementedError

    def poll(self, expected: Sequence[str] = ()) -> list[JobStatus]:
        listed = self._list(expected)
        self._note(ended=[each.id for each in listed if each.phase is JobPhase.ENDED])
        return listed

    def _list(self, expected: Sequence[str]) -> list[JobStatus]:
        """See ``JobBackend.poll``. It must cover ``self.unfinished``, with few commands."""
        raise NotImplementedError

    @property
    def is_searching(self) -> bool:
        """Whether to look for jobs whose ids are not known: an earlier run's or a lost answer's."""
        return self._has_lost_answer or not self.has_submitted

    def settled(
        self, listed: list[JobStatus], wanted: frozenset[str], stuck: Collection[str] = ()
    ) -> list[JobStatus]:
        """A listing in which the jobs that are ``stuck``, or have left the queue, have ended.

        They are cancelled first, since the batch system has not said so itself.
        """
        ids = frozenset(each.id for each in listed)
        gone = (wanted & self._last_listed) - ids
        if over := sorted(gone.union(stuck)):
            self.cancel(over)
        self._last_listed = ids
        return [
            *(dataclasses.replace(e, phase=JobPhase.ENDED) if e.id in stuck else e for e in listed),
            *(JobStatus(each, JobPhase.ENDED, "no longer listed") for each in gone),
        ]

    def log_names(self, job_id: str) -> list[str]:
        """Patterns for a job's files in the folder of logs."""
        raise NotImplementedError

    def log_files(self, job_id: str) -> list[Path]:
        folders, names = self._log_folders.copy(), self.log_names(job_id)
        return sorted(path for each in folders for name in names for path in Path(each).glob(name))

    def log(self, job_id: str) -> str | None:
        # Errors come last, since a message shows only the end.
        files = sorted(self.log_files(job_id), key=lambda path: path.suffix[:2] in (".e", ".E"))
        parts = [*map(logs.tail, files), *filter(None, [self.verdicts.get(job_id)])]
        return "\n".join(filter(None, parts)) if parts else None

    def cancel(self, ids: Sequence[str]) -> None:
        for command in self.cancel_commands(ids):
            self.checked(*command, harmless=self.already_ended)
        self._note(ended=ids)

    def cancel_commands(self, ids: Sequence[str]) -> list[list[str]]:
        return [[*self.commands.cancel, *each] for each in self.batches(ids)]

    def batches(self, ids: Sequence[str]) -> list[Sequence[str]]:
        return [[each] for each in ids] if self.commands.is_own_cancel else [ids]

    def submit_command_for(self, script: str, prefix: str, options: Sequence[str]) -> list[str]:
        """All but the script's path. Each option is a directive, and goes where it will be read."""
        if not self.commands.is_own_submit:
            return [*self.commands.submit, *directive_words(options, prefix)]
        lines = Path(script).read_text(errors="surrogateescape").split("\n")
        end = sum(1 for _ in itertools.takewhile(is_comment, lines))
        lines[end:end] = (f"{prefix} {each}" for each in options)
        Path(script).write_text("\n".join(lines), errors="surrogateescape")
        return [*self.commands.submit]

    def _note(self, begun: Iterable[str] = (), ended: Iterable[str] = ()) -> None:
        with self._lock:
            before, self.unfinished = self.unfinished, self.unfinished.union(begun) - set(ended)
            if self._janitor is not None and self.unfinished != before:
                self._janitor.brief(self)

    def fault(self, answer: Answer) -> Exception:
        """The error for a submission whose answer holds no id."""
        text = self.words_of(answer)
        if not answer.returncode:
            return Uncertain(text)
        kinds = (kind for pattern, kind in self.faults if pattern.search(text))
        return next(kinds, RuntimeError)(text)

    def words_of(self, answer: Answer) -> str:
        said = answer.stderr.strip() or answer.stdout.strip()
        return said[-2000:] or f"{answer.args[0]} said nothing."

    def first_aid(self) -> list[list[str]]:
        """For the janitor: what cancels the known jobs without waiting for Python to start."""
        return self.cancel_commands(sorted(self.unfinished)) if self.unfinished else []

    def cancel_what_is_left(self) -> None:
        """For the janitor. A job whose submission got no answer is known by its script."""
        self._has_lost_answer = True
        listed = self.poll(())
        alive = {each.id for each in listed if each.phase is not JobPhase.ENDED}
        if left := {*alive_in(str(self.folder), listed), *(alive & self.unfinished)}:
            self.cancel(sorted(left))

    def close(self) -> None:
        with self._lock:
            if self._janitor is not None:
                self._janitor.dismiss()

    def environment(self) -> dict[str, str]:
        """The variables that the commands run with. Our own devices are not the jobs'."""
        names = os.environ.keys() - DEVICE_VARIABLES
        return {name: os.environ[name] for name in names if not re.match(self.inherited, name)}

    def run(self, *command: str, stdin: str = "", without: Collection[str] = ()) -> Answer:
        return subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            errors="surrogateescape" if stdin else "replace",
            timeout=self.commands.timeout,
            env={name: value for name, value in self.environment().items() if name not in without},
            start_new_session=True,  # Ctrl-C must not cut a submission off before its answer.
        )

    def checked(self, *command: str, harmless: str = NOTHING) -> str:
        self.check(done := self.run(*command), harmless)
        return done.stdout

    def check(self, done: Answer, harmless: str) -> None:
        """A command must succeed, or fail only with ``harmless`` lines."""
        lines = [line for line in (done.stderr.strip() or done.stdout).splitlines() if line.strip()]
        complaints = [line for line in lines if not re.search(harmless, line)]
        if done.returncode and (complaints or not lines):
            raise OSError(f"{done.args[0]} failed: {' '.join(complaints)[-500:]}")

    def __getstate__(self) -> dict[str, Any]:
        spared: dict[str, Any] = {
            "verdicts": {},
            "_log_folders": set(),
            "_last_listed": frozenset(),
        }
        return {**vars(self), **spared, "_janitor": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())
