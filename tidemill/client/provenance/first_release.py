"""How Tidemill's own names count in a key: as in its first release, wherever they are now.

They keep their behaviour from release to release, so an upgrade must not change the key of a task
that calls ``get_client`` or takes a ``Lock``.
"""

VERSION = "0.1.0"
_NAMES = {
    "adaptive.controller": ["Adaptive"],
    "client.client": ["Client"],
    "client.completion": ["as_completed", "fire_and_forget", "wait"],
    "client.current": ["get_client"],
    "client.future": ["Future"],
    "client.lock": ["Lock"],
    "client.progress": ["progress"],
    "cluster.base": ["Cluster"],
    "cluster.batch.psij": ["FluxCluster", "LSFCluster", "PBSCluster"],
    "cluster.batch.slurm": ["SlurmCluster"],
    "cluster.local": ["LocalCluster"],
    "cluster.spec": ["SpecCluster"],
    "model.commands": ["CommandFailed", "CommandResult"],
    "model.errors": ["StagingError", "KilledWorker", "Unschedulable"],
    "model.files": ["File"],
    "model.status": ["Status"],
    "scheduler.server": ["Scheduler"],
    "worker.context": ["get_worker"],
    "worker.inprocess": ["Worker"],
    "worker.plugins": ["WorkerPlugin"],
}
_HOMES = {name: f"tidemill.{module}" for module, names in _NAMES.items() for name in names}
_PARTS_OF_CLIENT = ("DaskMethods.", "DataMethods.", "PluginMethods.", "WorkerMethods.")


def is_tidemills(module: str) -> bool:
    return module.partition(".")[0] == "tidemill"


def name_of(qualified_name: str) -> str:
    if qualified_name.startswith(_PARTS_OF_CLIENT):
        return "Client." + qualified_name.partition(".")[2]
    return qualified_name


def home_of(module: str, qualified_name: str) -> str:
    return _HOMES.get(qualified_name.partition(".")[0], module)
