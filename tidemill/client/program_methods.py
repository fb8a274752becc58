"""Running programs."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, Generic

from tidemill.client.base import ClientBase
from tidemill.client.future import Future
from tidemill.client.hints import Form
from tidemill.client.submission import commands
from tidemill.client.submission.commands import NewCommand
from tidemill.client.submission.options import ranks_in_options, task_options
from tidemill.config.units import Duration
from tidemill.model.commands import Command, CommandResult
from tidemill.model.files import location_of
from tidemill.model.keys import Key
from tidemill.model.resources import in_pool


class ProgramMethods(ClientBase, Generic[Form]):
    def shell(
        self,
        command: str | Sequence[Any],
        *,
        inputs: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | Sequence[str] | None = None,
        stdout: Any = None,
        stderr: Any = None,
        env: Mapping[str, Any] | None = None,
        cwd: Any = None,
        resources: Mapping[str, Any] | None = None,
        after: Any = None,
        retries: int | None = None,
        priority: float = 0,
        key: Key | None = None,
        pure: bool = False,
        pool: str | None = None,
        restartable: bool = False,
        signal: int | str | None = None,
        notice: Duration | None = None,
        keep_failed: Any = None,
    ) -> Future[CommandResult, Form]:
        """Run a command on a worker, and return its future at once.

        The command runs in a new directory, with nothing on its standard input. Unless it is
        ``pure``, every call runs, even if it is the same as an earlier one. See "Programs" in the
        reference.

        Parameters
        ----------
        command
            A string, which runs in bash, or a list of words, which runs with no shell. Use a
            list for anything that comes from data, since it needs no quoting. Its words may be
            text, paths, numbers, ``File`` objects and futures.
        inputs
            Files to put in the task's directory first, as a dict from each name to its source.
            A source is a path, a URL, ``bytes``, a future, or ``future.outputs[name]`` for an
            output of another command.
        outputs
            Files to publish if the command succeeds, as a dict from each name in the task's
            directory to a path or URL. Given only a list of names, Tidemill keeps the files
            until the cluster closes, or in the run directory if a later run may need them.
        stdout
            A path or URL for the whole of the standard output, written even if the command
            fails. By default only the last 8 KiB are kept, in the result. If the command runs
            again, the earlier file gets the suffix ``.attempt-1``, and so on.
        stderr
            The same for the standard error.
        env
            Environment variables to set, on top of the worker's.
        cwd
            A folder on the worker's node to run in, instead of a new directory.
        resources
            What the command needs, such as ``{"cores": 4, "memory": "8GB"}``, as for ``submit``.
            With ``{"ranks": 8}`` it is launched as an MPI program.
        after
            A future, or several, that must succeed first. Their results are not fetched.
        retries
            How many more times to run the command if it fails. The default is none.
        priority
            Among tasks that are ready, those with a higher number start first. The default is 0.
        key
            A name for the task, as for ``submit``.
        pure
            Pass True if the command depends only on its words, ``env`` and ``inputs``. Equal calls
            then share one run. With a run directory or in a campaign, it is skipped for as long as
            its inputs and outputs stay as they are.
        pool
            The name of the pool that must run it. By default any may.
        restartable
            Pass True for a program that saves its state when it is signalled, and goes on from
            there when it is started again. It then runs in job after job until it is done.
        signal
            The signal that tells a restartable command that its job is about to end, such as
            ``"USR1"``. The default is SIGTERM.
        notice
            How long before that end it is signalled. The default is a tenth of the job, up to 5
            minutes, and at least ``worker.grace-period``. It never exceeds half of the job.
        keep_failed
            A folder or URL to which the directory of each failed attempt is copied, so that it
            outlasts its job. By default it is not.

        Returns
        -------
        Future
            Its result is a ``CommandResult``. It raises ``CommandFailed`` if the exit status is
            not 0, and ``StagingError`` if a file is missing or cannot be copied.

        Raises
        ------
        TypeError, ValueError
            If the command is empty, a file's name leads out of the task's directory, or another
            option is not valid.
        RuntimeError
            If the client is closed.

        Examples
        --------
        >>> client.shell("echo hello").result().stdout.strip()
        'hello'

        One command's output can be the input of the next:

        >>> words = client.shell("(echo b; echo a) > words", outputs=["words"])
        >>> ordered = client.shell(["sort", "list"], inputs={"list": words.outputs["words"]})
        >>> ordered.result().stdout.split()
        ['a', 'b']
        """
        if not self._session.is_open:
            self._require_open()
        number, seconds = commands.check_restart(restartable, signal, notice)
        needs, asked = in_pool(resources, pool), seconds if restartable else None
        options = task_options(priority, retries, needs, None, False, True, asked)
        is_bare = (
            inputs is outputs is stdout is stderr is env is cwd is after is keep_failed is None
        )
        if is_bare and not (pure or restartable):
            line = commands.check_line(command)
            new = NewCommand((line,), commands.name_of_program(line))
            return self._submitter.submit_command(new, key, options)
        built = commands.build_command(command, inputs, outputs, stdout, stderr, env, cwd)
        built = built._replace(signal=number, notice=seconds)
        if keep_failed is not None:
            if cwd is not None:
                raise ValueError(
                    "With cwd=, a failed command's files stay there. Drop keep_failed=."
                )
            built = built._replace(keep_failed=location_of(keep_failed))
        new = self._completed(
            built, commands.After(() if after is None else after), pure, ranks_in_options(options)
        )
        future = self._submitter.submit_command(new, key, options)
        self._makers.update(dict.fromkeys(new.writes, future.key))
        return future

    @functools.cached_property
    def _makers(self) -> dict[str, Key]:
        return {}

    def _completed(
        self, command: Command, after: commands.After, pure: bool, ranks: int
    ) -> NewCommand:
        digest = commands.digest_of(command, after.futures, ranks, self._makers) if pure else b""
        own = digest.hex() or os.urandom(8).hex()
        if not all(command.outputs.values()):
            command = commands.with_own_outputs(
                command, os.path.join(self._outputs_folder(pure), own)
            )
        if command.signal and command.cwd is None:
            command = command._replace(home=own)
        writes = filter(None, (*command.outputs.values(), command.stdout, command.stderr))
        name, keywords = commands.name_of_program(command.line), {"after": after}
        return NewCommand(
            tuple(command), name, keywords if after.futures else None, digest, [*writes] * pure
        )

    def _outputs_folder(self, pure: bool) -> str:
        session = self._session
        if session.spill is None:
            raise RuntimeError("Await the client before giving an output no destination.")
        if session.identity["is_campaign"] or (pure and session.is_recorded):
            return os.path.join(session.identity["run_directory"], "outputs")
        return os.path.join(session.spill.folder, "_outputs")
