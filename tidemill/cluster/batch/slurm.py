"""A cluster on Slurm."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from tidemill.cluster.backends.interface import JobBackend
from tidemill.cluster.backends.slurm_allocation import Allocation, Size
from tidemill.cluster.backends.slurm_commands import SlurmCommands
from tidemill.cluster.backends.slurm_steps import SlurmSteps, find_allocation, size_of
from tidemill.cluster.batch.commands import CommandCluster, job_commands
from tidemill.cluster.batch.parameters import with_parameters
from tidemill.cluster.options.request import Expected, Request
from tidemill.cluster.options.slurm_dialect import GPU_OPTIONS, SlurmDialect, read_directives
from tidemill.cluster.options.sources import Options
from tidemill.cluster.options.values import count, lines, switch
from tidemill.config.units import parse_size
from tidemill.model.arguments import warn


@with_parameters
class SlurmCluster(CommandCluster):
    """A cluster whose workers run in Slurm jobs.

    Start it on a login node and describe one job. Then call ``adapt`` to have jobs submitted when
    there is work and given back when there is none, or ``scale`` for a fixed number. Closing the
    cluster cancels its jobs. ``SLURMCluster`` is the same class, and its settings are under
    ``jobqueue.slurm``. See "Batch clusters" in the reference.

    Examples
    --------
    >>> cluster = SlurmCluster(queue="debug", cores=4, memory="8GB")  # doctest: +SKIP
    >>> print(cluster.job_script())  # doctest: +SKIP
    >>> cluster.adapt(maximum_jobs=4)  # doctest: +SKIP
    >>> Client(cluster).submit(sum, [1, 2, 3]).result()  # doctest: +SKIP
    6
    >>> cluster.close()  # doctest: +SKIP
    """

    config_name = "slurm"
    job_cls = job_commands("sbatch", "scancel")
    _backend_class = SlurmCommands

    def _read_own_options(self, options: Options) -> None:
        super()._read_own_options(options)
        self._dialect = SlurmDialect(os.environ)
        self._allocation: Allocation | None = None
        if options.take("use_allocation", switch, False):
            self._allocation = find_allocation(self._limits.command_timeout)
        self._fills_allocation = self._allocation is not None and "cores" not in options.unused

    def _read_request(self, options: Options) -> Request:
        if (allocation := self._allocation) is None:
            return super()._read_request(options)
        _warn_of_job_options(options.unused)
        _fit_to(allocation, options)
        options.unused["min_cores"] = options.peek("cores", count)  # It is paid for in any case.
        request = super()._read_request(options)
        if request.runs_srun:
            raise ValueError("use_allocation=True runs srun itself. Take it out of python=.")
        allocation.check(size := size_of(request))
        expected = Expected(gpus=size.gpus or allocation.most_gpus(size.cores))
        return dataclasses.replace(
            request, expected=expected, fewest_workers=None, may_be_shortened=False
        )

    def _first_jobs(self, request: Request, workers: int) -> int:
        if self._allocation is not None and self._fills_allocation and not workers:
            return self._allocation.room_for(size_of(request))
        return super()._first_jobs(request, workers)

    def _make_backend(self) -> JobBackend:
        if self._allocation is None:
            return super()._make_backend()
        return SlurmSteps(self._folder, self._site_commands, self._allocation)


def _fit_to(allocation: Allocation, options: Options) -> None:
    """Complete the arguments. The settings describe a usual job, so they count only if it fits."""
    arguments, peek = options.unused, options.peek
    if not arguments.keys() & {"job_extra_directives", "job_extra"}:
        arguments["job_extra_directives"] = []
    cores, memory = peek("cores", count), peek("memory", parse_size)
    if cores and memory:
        usual = Size(peek("nodes", count, 1), peek("job_cpu", count, cores), memory)
        if steps := allocation.room_for(usual):
            used, whole = steps * usual.nodes * usual.cores, sum(n.cores for n in allocation.nodes)
            if used < whole and not arguments.keys() & {"cores", "memory"}:
                warn(
                    f"The cores and memory in your settings use only {used} of the allocation's "
                    f"{whole} cores. Give cores= and memory= that divide it evenly."
                )
            return
    size = allocation.natural_size(cores if "cores" in arguments else None)
    for name, value in {"cores": size.cores, "job_cpu": size.cores, "nodes": size.nodes}.items():
        arguments.setdefault(name, value)
    if "memory" not in arguments or not memory:
        arguments["memory"] = size.memory
    if peek("processes", count, 1) > size.cores:
        arguments.setdefault("processes", size.cores)


def _warn_of_job_options(arguments: Mapping[str, Any]) -> None:
    moot = [
        f"{name}=" for name in ("queue", "account", "walltime", "min_cores") if arguments.get(name)
    ]
    directives = read_directives(lines(arguments.get("job_extra_directives", ())))
    moot += (f"the directive {name!r}" for name in directives if name not in GPU_OPTIONS)
    if moot:
        warn(f"With use_allocation=True no job is submitted, so {', '.join(moot)} has no effect.")


SLURMCluster = SlurmCluster
