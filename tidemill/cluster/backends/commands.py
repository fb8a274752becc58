"""What the back ends share that drive a batch system through its own commands."""

import contextlib
import os
import re
import subprocess
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeAlias

from tidemill.cluster.backends.interface import JobBackend, JobRequest, alive_in
from tidemill.cluster.backends.janitor import Janitor
from tidemill.cluster.core.job_status import JobPhase, JobRefused, JobStatus, Uncertain
from tidemill.cluster.options.request import Request
from tidemill.cluster.options.scripts import shell_script
from tidemill.runtime.machine import DEVICE_VARIABLES

Answer: TypeAlias = subprocess.CompletedProcess[str]
Faults: TypeAlias = Sequence[tuple[re.Pattern[str], type[Exception]]]


class SiteCommands(NamedTuple):
    """Sites replace the commands that submit and cancel, so they are lists of words."""

    submit: tuple[str, ...]
    cancel: tuple[str, ...]
    timeout: float


class CommandBackend(JobBackend):
    """A subclass writes the header, submits and lists, and reads the answers.

    The janitor gets a pickled copy whenever the jobs change, so keep the attributes plain.
    """

    # Shell text for a job's place in its array, from 0. It is empty if there are no arrays.
    array_index: ClassVar[str] = ""
    # What a failed submission means, by the first pattern that is found in its words.
    faults: ClassVar[Faults] = ()
    # A pattern for what the cancel command says of a job that is over, and so needs no cancelling.
    already_ended: ClassVar[str] = "$^"
    # A pattern for the variables of a job that this program runs in, which must not reach others.
    inherited: ClassVar[str] = "$^"

    def __init__(self, folder: Path, commands: SiteCommands) -> None:
        self.folder = folder
        self.commands = commands
        self.unfinished = frozenset[str]()  # The jobs that were accepted, and may be alive.
        self.has_submitted = False
        self._janitor: Janitor | None = None
        self._lock = threading.Lock()

    def header(self, request: Request) -> list[str]:
        """The lines of directives, the user's own included."""
        raise NotImplementedError

    def script(self, request: Request, command: str) -> str:
        return shell_script(request, self.header(request), command)

    def submit(self, request: JobRequest) -> list[str]:
        if self._janitor is None:
            self._janitor = Janitor(self.folder, self)
        program = self.commands.submit[0]
        try:
            ids = self._submit(request)
        except FileNotFoundError:
            raise JobRefused(
                f"{program} was not found. Run this on a login node of a {self.name} cluster."
            ) from None
        except subprocess.TimeoutExpired:
            raise Uncertain(
                f"{program} did not answer within {self.commands.timeout:g} s."
            ) from None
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

    def cancel(self, ids: Sequence[str]) -> None:
        for command in self.cancel_commands(ids):
            self.checked(*command, harmless=self.already_ended)
        self._note(ended=ids)

    def cancel_commands(self, ids: Sequence[str]) -> list[list[str]]:
        return [[*self.commands.cancel, *ids]]

    def _note(self, begun: Iterable[str] = (), ended: Iterable[str] = ()) -> None:
        with self._lock:
            before, self.unfinished = self.unfinished, self.unfinished.union(begun) - set(ended)
            if self._janitor is not None and self.unfinished != before:
                with contextlib.suppress(OSError):  # A full disk must not lose the answer.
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
        listed = self.poll(())
        alive = {each.id for each in listed if each.phase is not JobPhase.ENDED}
        if left := {*alive_in(str(self.folder), listed), *(alive & self.unfinished)}:
            self.cancel(sorted(left))

    def close(self) -> None:
        if self._janitor is not None:
            self._janitor.dismiss()

    def environment(self) -> dict[str, str]:
        """The variables that the commands run with. Our own devices are not the jobs'."""
        names = os.environ.keys() - DEVICE_VARIABLES
        return {name: os.environ[name] for name in names if not re.match(self.inherited, name)}

    def run(self, *command: str, stdin: str = "") -> Answer:
        return subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            errors="replace",
            timeout=self.commands.timeout,
            env=self.environment(),
            start_new_session=True,  # Ctrl-C must not cut a submission off before its answer.
        )

    def checked(self, *command: str, harmless: str = "$^") -> str:
        """The output of a command that must succeed, or fail only with ``harmless`` lines."""
        done = self.run(*command)
        complaints = [line for line in done.stderr.splitlines() if not re.search(harmless, line)]
        if done.returncode and (complaints or not done.stderr):
            raise OSError(f"{command[0]} failed: {' '.join(complaints)[-500:]}")
        return done.stdout

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_janitor": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())
