"""Names from dask's configuration, so that files written for it load without complaint."""

# Keys of dask's that have no effect here, by section. Whatever lies beneath one is accepted too.
_DISTRIBUTED = {
    "": "diagnostics logging logging-file-config p2p rmm ucx version",
    "admin.": """event-loop large-graph-warning-threshold log-format log-length
        low-level-log-length max-error-length pdb-on-err system-monitor tick""",
    "client.": """direct-to-workers heartbeat preload preload-argv scheduler-info-interval
        security-loader""",
    "comm.": """compression default-scheme offload recent-messages-log-length require-encryption
        retry shard socket-backlog timeouts.tcp tls ucx websockets zstd""",
    "dashboard.": "export-tool graph-max-items prometheus",
    "deploy.": "cluster-repr-interval lost-worker-timeout",
    "nanny.": "preload preload-argv",
    "scheduler.": """active-memory-manager allowed-imports bandwidth blocked-handlers
        contact-address dashboard default-data-size events-cleanup-delay events-log-length http
        idle-timeout locks no-workers-timeout pickle preload preload-argv reuse-broadcast-comm
        rootish-taskgroup rootish-taskgroup-dependencies transition-log-length validate
        work-stealing work-stealing-interval""",
    "worker.": """blocked-handlers connections daemon http lifetime multiprocessing-method
        preload-argv profile transfer use-file-locking validate""",
    "worker.memory.": """max-spill monitor-interval rebalance recent-to-old-time spill
        spill-compression transfer""",
}
UNUSED_DISTRIBUTED_KEYS = frozenset(
    section + name for section, names in _DISTRIBUTED.items() for name in names.split()
)

# Keys that dask reads from outside its `distributed` section.
UNUSED_TOP_LEVEL_KEYS = frozenset(
    {"admin.async-client-fallback", "admin.traceback", "array", "dataframe", "gateway"}
    | {"kubernetes", "labextension", "optimization", "tokenize", "visualization"}
)

# Deprecated top-level names, and the keys that took their place.
ALIASES = {
    "allowed-failures": "scheduler.allowed-failures",
    "bandwidth": "scheduler.bandwidth",
    "bokeh-export-tool": "dashboard.export-tool",
    "compression": "comm.compression",
    "connect-timeout": "comm.timeouts.connect",
    "default-data-size": "scheduler.default-data-size",
    "default-scheme": "comm.default-scheme",
    "diagnostics-link": "dashboard.link",
    "heartbeat-interval": "client.heartbeat",
    "log-format": "admin.log-format",
    "log-length": "admin.log-length",
    "multiprocessing-method": "worker.multiprocessing-method",
    "pdb-on-err": "admin.pdb-on-err",
    "profile-cycle-interval": "worker.profile.cycle",
    "profile-interval": "worker.profile.interval",
    "recent-messages-log-length": "admin.low-level-log-length",
    "rmm": "rmm",
    "socket-backlog": "comm.socket-backlog",
    "tcp-timeout": "comm.timeouts.tcp",
    "tick-maximum-delay": "admin.tick.limit",
    "tick-time": "admin.tick.interval",
    "transition-log-length": "admin.low-level-log-length",
    "ucx": "comm.ucx",
    "use-file-locking": "worker.use-file-locking",
    "work-stealing": "scheduler.work-stealing",
    "worker-memory-pause": "worker.memory.pause",
    "worker-memory-spill": "worker.memory.spill",
    "worker-memory-target": "worker.memory.target",
    "worker-memory-terminate": "worker.memory.terminate",
    "worker-ttl": "scheduler.worker-ttl",
}
