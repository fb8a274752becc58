"""The lowest layer of configuration. docs/reference/settings.md explains each key."""

import math
from typing import Any

DEFAULTS: dict[str, Any] = {
    "adaptive": {
        "interval": "250ms",
        "minimum": 0,
        "maximum": math.inf,
        "wait-count": None,
        "target-duration": None,
        "patience": None,
        "prefer": "balanced",
        "history": True,
    },
    "scheduler": {
        "allowed-failures": 3,
        "worker-saturation": 1.1,
        "unknown-task-duration": "500ms",
        "default-task-durations": {},
        "worker-ttl": "5 minutes",
        "idle-timeout": None,
        "inline-budget": "256 MiB",
        "spill-directory": None,
        "spill-quota": "100 GB",
        "memory-ceiling": None,
    },
    "worker": {
        "resources": {},
        "memory": {
            "target": 0.6,
            "pause": 0.8,
            "terminate": 0.95,
            "store": 0.5,
        },
        "share-inputs": False,
        "start-method": "auto",
        "grace-period": "3s",
        "mpi-launcher": "auto",
        "output-rate": 100,
        "preload": [],
    },
    "nanny": {
        "environ": {},
        "pre-spawn-environ": {
            "OMP_NUM_THREADS": 1,
            "MKL_NUM_THREADS": 1,
            "OPENBLAS_NUM_THREADS": 1,
        },
    },
    "comm": {
        "timeouts": {
            "connect": "30s",
        },
    },
    "dashboard": {
        "link": "{scheme}://{host}:{port}/status",
    },
    "temporary-directory": None,
}
