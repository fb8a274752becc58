"""What the back ends share that drive a batch system through its own commands."""

import contextlib
import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeAlias

from tidemill.cluster.backends.interface import JobBackend, JobRequest, alive_in
from tidemill.cluster.backends.janitor import Janitor
from tidemill.cluster.core.job_status import JobPhase, JobRefused, Uncertain
from tidemill.cluster.options.request import Request
from tidemill.cluster.options.scripts import shell_script

Answer: TypeAlias = subprocess.CompletedProcess[str]
Faults: TypeAlias = Sequence[tuple[re.Pattern[str], type[Exception]]]


class SiteCommands(NamedTuple):
    """Sites replace the commands that submit and cancel, so they are lists of words."""

    submit: tuple[str, ...]
    cancel: tuple[str, ...]
    timeout: float


class CommandBackend(JobBackend):
    """A subclass writes the header, submits, polls and cancels, and reads the answers.

    The janitor gets a pickled copy after each submission, so keep the attributes plain.
    """

    # Shell text for a job's place in its array, from 0. It is empty if there are no arrays.
    array_index: ClassVar[str] = ""
    # What a failed submission means, by the first pattern that is found in its words.
    faults: ClassVar[Faults] = ()

    def __init__(self, folder: Path, commands: SiteCommands) -> None:
        self.folder = folder
        self.commands = commands
        self._submitted: set[str] = set()
        self._janitor: Janitor | None = None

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
        self._submitted.update(ids)
        with contextlib.suppress(OSError):  # The jobs exist, so their ids must get back.
            self._janitor.brief(self)
        return ids

    def _submit(self, request: JobRequest) -> list[str]:
        """Return an id for each of the request's seats, or raise ``self.fault(answer)``."""
        raise NotImplementedError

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

    def cancel_what_is_left(self) -> None:
        """For the janitor. A job whose submission got no answer is known by its script."""
        listed = self.poll(())
        assert isinstance(listed, Sequence)
        alive = {each.id for each in listed if each.phase is not JobPhase.ENDED}
        if left := {*alive_in(str(self.folder), listed), *(alive & self._submitted)}:
            self.cancel(sorted(left))

    def close(self) -> None:
        if self._janitor is not None:
            self._janitor.dismiss()

    def environment(self) -> dict[str, str]:
        """The variables that the commands run with."""
        return dict(os.environ)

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
        return {**vars(self), "_janitor": None}
