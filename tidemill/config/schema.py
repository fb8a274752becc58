"""The keys that Tidemill acts on. A new key takes a line here and a line in defaults.py."""

from tidemill.config import forms
from tidemill.config.forms import Form, by_name, choice, optional

PREFERENCES = ("time", "balanced", "cost")
FORMS: dict[str, Form] = {
    "adaptive.interval": forms.PERIOD,
    "adaptive.minimum": forms.COUNT,
    "adaptive.maximum": forms.LIMIT,
    "adaptive.wait-count": optional(forms.COUNT, "to have it measured"),
    "adaptive.target-duration": optional(forms.PERIOD, "to have it measured"),
    "adaptive.patience": optional(forms.DURATION, "to have it measured"),
    "adaptive.prefer": forms.choice(*PREFERENCES),
    "adaptive.history": forms.SWITCH,
    "scheduler.allowed-failures": forms.COUNT,
    "scheduler.worker-saturation": forms.FACTOR,
    "scheduler.unknown-task-duration": forms.DURATION,
    "scheduler.default-task-durations": by_name(forms.DURATION),
    "scheduler.worker-ttl": optional(forms.PERIOD, "for no limit"),
    "scheduler.idle-timeout": optional(forms.PERIOD, "for no limit"),
    "scheduler.inline-budget": forms.SIZE,
    "scheduler.spill-directory": optional(forms.FOLDER, "for temporary-directory"),
    "scheduler.spill-quota": forms.SIZE,
    "scheduler.memory-ceiling": optional(forms.SIZE, "for the most that a pool offers"),
    "worker.resources": by_name(forms.AMOUNT),
    "worker.memory.target": optional(forms.FRACTION, "to switch it off"),
    "worker.memory.pause": optional(forms.FRACTION, "to switch it off"),
    "worker.memory.terminate": optional(forms.FRACTION, "to switch it off"),
    "worker.memory.store": optional(forms.FRACTION, "to leave it to the kernel"),
    "worker.share-inputs": forms.SWITCH,
    "worker.start-method": choice("auto", "fork", "spawn"),
    "worker.grace-period": forms.DURATION,
    "worker.mpi-launcher": forms.COMMAND,
    "worker.output-rate": optional(forms.COUNT, "for no limit"),
    "worker.preload": forms.PRELOADS,
    "nanny.environ": by_name(forms.VARIABLE),
    "nanny.pre-spawn-environ": by_name(forms.VARIABLE),
    "comm.timeouts.connect": forms.DURATION,
    "dashboard.link": forms.TEMPLATE,
    "temporary-directory": optional(forms.FOLDER, "for the system's"),
}
