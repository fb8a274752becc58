"""What each of dask's modules offers under the stand-in."""

_TOP = """
    Actor ActorFuture Adaptive BaseActorFuture CancelledError Client CompatibleExecutor CondaInstall
    Environ Event Future InstallPlugin KilledWorker LocalCluster Lock MultiLock Nanny NannyPlugin
    PipInstall Queue Reschedule SSHCluster Scheduler SchedulerPlugin Security Semaphore SpecCluster
    Status SubprocessCluster TimeoutError UploadDirectory UploadFile Variable Worker WorkerPlugin
    as_completed config connect dask default_client fire_and_forget futures_of get_client
    get_task_metadata get_task_stream get_worker local_client performance_report print progress
    rejoin rpc secede span sync wait warn widgets worker_client __version__
"""
_OF_DISTRIBUTED = {
    "actor": "Actor ActorFuture BaseActorFuture",
    "cfexecutor": "ClientExecutor",
    "client": """
        ALL_COMPLETED CancelledError Client ClosedClientError FIRST_COMPLETED Future
        FutureCancelledError FuturesCancelledError TimeoutError _get_global_client as_completed
        default_client fire_and_forget futures_of get_client get_task_metadata get_task_stream
        performance_report temp_default_client wait
    """,
    "comm": "CommClosedError get_address_host get_address_host_port parse_address",
    "comm.addressing": "get_address_host get_address_host_port parse_address",
    "comm.core": "CommClosedError",
    "comm.tcp": "TCP",
    "compatibility": "LINUX MACOS WINDOWS PeriodicCallback",
    "core": "CommClosedError Status clean_exception connect rpc",
    "deploy": "Adaptive Cluster LocalCluster SSHCluster SpecCluster SubprocessCluster",
    "deploy.adaptive": "Adaptive",
    "deploy.cluster": "Cluster",
    "deploy.local": "LocalCluster nprocesses_nthreads",
    "deploy.spec": "SpecCluster",
    "deploy.ssh": "SSHCluster",
    "deploy.utils": "nprocesses_nthreads",
    "diagnostics": "MemorySampler SchedulerPlugin",
    "diagnostics.plugin": """
        CondaInstall Environ InstallPlugin NannyPlugin PipInstall SchedulerPlugin UploadDirectory
        UploadFile WorkerPlugin
    """,
    "diagnostics.progressbar": "ProgressBar progress",
    "diagnostics.task_stream": "get_task_stream",
    "event": "Event",
    "exceptions": "Reschedule WorkerStartTimeoutError",
    "lock": "Lock",
    "metrics": "monotonic time",
    "multi_lock": "MultiLock",
    "nanny": "Nanny",
    "protocol": "dask_deserialize dask_serialize",
    "protocol.pickle": "dumps loads",
    "queues": "Queue",
    "scheduler": "KilledWorker Scheduler",
    "security": "Security",
    "semaphore": "Semaphore",
    "spans": "span",
    "system": "MEMORY_LIMIT memory_limit",
    "threadpoolexecutor": "rejoin secede",
    "utils": """
        CancelledError LoopRunner TimeoutError get_ip import_term iscoroutinefunction log_errors
        open_port sync thread_state wait_for
    """,
    "variable": "Variable",
    "worker": "Reschedule Worker get_client get_worker logger print secede thread_state warn",
    "worker_client": "local_client worker_client",
}
_OF_JOBQUEUE = {
    "core": "JobQueueCluster",
    "htcondor": "HTCondorCluster",
    "lsf": "LSFCluster",
    "moab": "MoabCluster",
    "oar": "OARCluster",
    "pbs": "PBSCluster",
    "sge": "SGECluster",
    "slurm": "SLURMCluster",
}

MODULES = {
    name: names.split()
    for name, names in {
        "distributed": _TOP,
        "dask.distributed": _TOP,
        **{f"distributed.{name}": names for name, names in _OF_DISTRIBUTED.items()},
        **{f"dask.distributed.{name}": names for name, names in _OF_DISTRIBUTED.items()},
        "dask_jobqueue": " ".join(_OF_JOBQUEUE.values()),
        **{f"dask_jobqueue.{name}": names for name, names in _OF_JOBQUEUE.items()},
    }.items()
}

_UTILITIES = """
    CommClosedError LINUX MACOS MEMORY_LIMIT WINDOWS _get_global_client config dask_deserialize
    dask_serialize get_address_host get_address_host_port get_ip import_term log_errors logger
    open_port parse_address temp_default_client thread_state
"""
_ERRORS = "ClosedClientError FutureCancelledError FuturesCancelledError WorkerStartTimeoutError"
# Where the names are that ``tidemill`` does not export: "module", or "module:other name".
HOMES = {
    **dict.fromkeys(_UTILITIES.split(), "tidemill.compat.utilities"),
    **dict.fromkeys(_ERRORS.split(), "tidemill.model.errors"),
    **dict.fromkeys(("ALL_COMPLETED", "FIRST_COMPLETED"), "concurrent.futures"),
    **dict.fromkeys(("LoopRunner", "ProgressBar", "clean_exception"), "tidemill.compat.progress"),
    **dict.fromkeys(("monotonic", "time"), "time"),
    "ClientExecutor": "tidemill.client.executor",
    "JobQueueCluster": "tidemill:BatchCluster",
    "PeriodicCallback": "tornado.ioloop",
    "SubprocessCluster": "tidemill:LocalCluster",
    "__version__": "tidemill.compat.utilities:VERSION",
    "dumps": "cloudpickle",
    "iscoroutinefunction": "inspect",
    "loads": "pickle",
    "memory_limit": "tidemill.runtime.machine:memory_bytes",
    "nprocesses_nthreads": "tidemill.runtime.machine:processes_and_threads",
    "wait_for": "asyncio",
}
