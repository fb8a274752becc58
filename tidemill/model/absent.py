"""The parts of dask.distributed that Tidemill does not have, each with what to use instead."""

_INNER = "It is one of dask's inner parts. Use the client's methods, or client.run_on_scheduler."
_DASHBOARD = "Use the dashboard, or cluster.report(path)."

NAMES = {
    "CompatibleExecutor": "Use Client.",
    "SubprocessCluster": "Use LocalCluster, whose workers are processes.",
    "connect": _INNER,
    "dask": "Write 'import dask'.",
    "get_task_metadata": "Use client.set_metadata and client.get_metadata.",
    "rpc": _INNER,
    "widgets": "Clients, clusters and futures show themselves in a notebook without it.",
}
OF_CLIENT = {
    "amm": "Tidemill deletes copies with their results. Use client.replicate or client.rebalance.",
    "benchmark_hardware": "Run 'tidemill perf'.",
    "dump_cluster_state": "Use cluster.report(path).",
    "story": "Use future.explain().",
}
OF_CLUSTER = {
    "from_name": "Connect with Client(scheduler_file=...).",
    "scheduler_comm": "Use cluster.scheduler, or a client.",
    "start_worker": "Use cluster.scale.",
}
OF_FUTURE = {"bind_client": "Write Future(future.key, client)."}
OF_SUBMODULES = {"MemorySampler": _DASHBOARD, "TCP": _INNER}
OF_JOBQUEUE = {
    "JobQueueCluster": "Use BatchCluster.",
    "MoabCluster": "Write a JobBackend for Moab, and give it to BatchCluster.",
    "OARCluster": "Write a JobBackend for OAR, and give it to BatchCluster.",
}


class Absent(AttributeError, NotImplementedError):
    """``hasattr`` takes it for a missing attribute, and a user for a missing feature."""


def absence(name: str, advice: str) -> str:
    return f"Tidemill does not have dask's {name}. {advice}"


class AbsentAttribute:
    """In a class, it raises when it is read. ``__getattr__`` would hide properties' errors."""

    def __init__(self, name: str, advice: str) -> None:
        self._message = absence(name, advice)

    def __get__(self, instance: object, owner: type | None = None) -> None:
        raise Absent(self._message)


def lacks(cls: type, advice: dict[str, str]) -> None:
    for name, text in advice.items():
        setattr(cls, name, AbsentAttribute(f"{cls.__name__}.{name}", text))
