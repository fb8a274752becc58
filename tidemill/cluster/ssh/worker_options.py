"""``worker_options`` and ``worker_class``, checked here and sent to every machine."""

import os
from collections.abc import Mapping
from typing import Any

from tidemill.cluster.options.keywords import Folder, check_keywords
from tidemill.cluster.options.request import user_paths
from tidemill.config.settings import Settings
from tidemill.model.arguments import port_range, whole_number
from tidemill.protocol.connections.launch import WorkerSettings
from tidemill.protocol.connections.ssh_node import NodeOptions
from tidemill.worker.shared.environment import HASH_SEED
from tidemill.worker.shared.options import HARMLESS, UNSUPPORTED, worker_shape

_SYNONYMS = {"nprocs": "n_workers", "nworkers": "n_workers", "worker_port": "port"}
_OWN_CLASSES = ("distributed", "dask", "tidemill")


def parse_worker_options(options: Any, settings: Settings) -> tuple[int, NodeOptions]:
    """Also returns how many workers each host gets."""
    if not isinstance(options := options or {}, Mapping):
        raise TypeError(f"worker_options must be one dict for all hosts, not {options!r}.")
    named = {_SYNONYMS.get(name, str(name)): value for name, value in options.items()}
    if len(named) < len(options):
        raise TypeError(f"worker_options has one option under two names: {', '.join(options)}.")
    return _parse(settings, **named)


def check_worker_class(cls: Any) -> None:
    """dask's own two make no difference, since every worker is a process that is looked after."""
    path = f"{cls.__module__}.{cls.__name__}" if isinstance(cls, type) else str(cls)
    package, name = path.partition(".")[0], path.rpartition(".")[2]
    if cls is not None and not (package in _OWN_CLASSES and name in ("Nanny", "Worker")):
        raise NotImplementedError(
            f"SSHCluster does not support worker_class={cls!r}. Remove it, and set workers up "
            "with 'preload' or 'resources' in worker_options, or with a WorkerPlugin."
        )


def _parse(
    settings: Settings,
    /,
    n_workers: Any = 1,
    nthreads: Any = None,
    memory_limit: Any = "auto",
    resources: Any = None,
    local_directory: Folder | None = None,
    death_timeout: Any = None,
    preload: Any = None,
    env: Mapping[str, Any] | None = None,
    host: str | None = None,
    interface: str | None = None,
    port: Any = None,
    **options: Any,
) -> tuple[int, NodeOptions]:
    check_keywords("worker_options", options, _parse, HARMLESS, (*UNSUPPORTED, "name"))
    shape = worker_shape(settings, nthreads, memory_limit, resources)  # Mistakes show here.
    seed = {HASH_SEED: os.environ[HASH_SEED]} if os.environ.get(HASH_SEED) else {}
    variables = {**seed, **settings["nanny.environ"], **(env or {})}
    return whole_number(n_workers, "n_workers in worker_options", minimum=1), NodeOptions(
        nthreads=shape.nthreads if nthreads else 0,
        memory_limit=memory_limit and str(memory_limit),
        resources=dict(shape.resources),
        local_directory=os.fspath(local_directory or ""),
        host=str(host or ""),
        interface=str(interface or ""),
        ports=list(port_range(str(port))) if port else [],
        variables={str(name): str(value) for name, value in variables.items()},
        path=user_paths(),
        timeout=settings.resolve("comm.timeouts.connect", death_timeout, "death_timeout"),
        worker_settings=WorkerSettings.configured(settings, preload),
    )
