"""What the clusters share whose batch system is driven through its own commands."""

import os
import shlex
from typing import Any, ClassVar

from tidemill.cluster.backends.commands import CommandBackend, SiteCommands
from tidemill.cluster.backends.interface import JobBackend
from tidemill.cluster.batch.cluster import BatchCluster
from tidemill.cluster.core.adoption import Adopt
from tidemill.cluster.core.job_table import Traits
from tidemill.cluster.options.request import Request
from tidemill.cluster.options.sources import Options


class JobCommands:
    """A cluster's ``job_cls``. dask-jobqueue's users replace a site's commands by changing it."""

    submit_command: str
    cancel_command: str


def job_commands(submit: str, cancel: str) -> type[JobCommands]:
    return type("Job", (JobCommands,), {"submit_command": submit, "cancel_command": cancel})


class CommandCluster(BatchCluster):
    job_cls: type[JobCommands]
    _backend_class: ClassVar[type[CommandBackend]]
    _backend: CommandBackend

    def _read_own_options(self, options: Options) -> None:
        job = options.unused.pop("job_cls", None) or self.job_cls
        if not (isinstance(job, type) and issubclass(job, JobCommands)):
            raise NotImplementedError(
                f"job_cls={job!r} cannot be used. Derive it from {type(self).__name__}.job_cls, "
                "or give submit_command= and cancel_command=."
            )
        self._submit_command = _command(options, "submit_command", job.submit_command)
        self._cancel_command = _command(options, "cancel_command", job.cancel_command)

    @property
    def _site_commands(self) -> SiteCommands:
        commands = (self._submit_command, self._cancel_command)
        are_own = (
            os.path.basename(each[0]) not in self._backend_class.programs for each in commands
        )
        return SiteCommands(*commands, self._limits.command_timeout, *are_own)

    def _make_backend(self) -> JobBackend:
        return self._backend_class(self._folder, self._site_commands)

    @property
    def _array_index(self) -> str:
        return self._backend.array_index

    @property
    def _traits(self) -> Traits:
        return super()._traits._replace(waits_for_array_jobs=self._backend.waits_for_array_jobs)

    def _adopt(self, event: Adopt) -> None:
        ids = [job.id for job in event.jobs if job.id]
        self._backend.serve_campaign(ids, [str(self.log_directory)], not event.generation)
        super()._adopt(event)

    def _check_part(self, pool: str, request: Request) -> None:
        self._backend.check_part(pool, request)

    def _header(self, request: Request) -> list[str]:
        return self._backend.header(request)

    def _render(self, request: Request, command: str) -> str:
        return self._backend.script(request, command)


def _command(options: Options, name: str, usual: str) -> tuple[str, ...]:
    program = options.take(name, _words) or _words(usual)
    return (*program, *options.take(f"{name}_extra", _words, ()))


def _words(command: Any) -> tuple[str, ...]:
    """A command line, given as text or as a list."""
    if isinstance(command, os.PathLike):
        return (os.fspath(command),)
    return tuple(shlex.split(command) if isinstance(command, str) else map(str, command))
