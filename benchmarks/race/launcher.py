"""Runs one planned trial in a fresh process, in a scratch folder."""

import json
import os
import site
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.race.containment import run_contained
from benchmarks.race.plan import PlannedTrial
from benchmarks.race.results import Sample
from benchmarks.race.trial import Readings

PROJECT_ROOT = Path(__file__).resolve().parents[2]
LOG_LINES_IN_AN_ERROR = 25
# Settings in the caller's environment would take a system off its defaults.
SETTING_PREFIXES = ("TIDEMILL_", "DASK_", "PARSL_", "RAY_")


class TrialFailed(Exception):
    pass


@dataclass(frozen=True)
class Launcher:
    prefix: Sequence[str]
    time_limit: float

    def run(self, trial: PlannedTrial) -> list[Sample]:
        """Return one sample for each of the trial's rows, whether it worked or not."""
        try:
            readings, error = self._read(trial), None
        except TrialFailed as failure:
            readings, error = dict.fromkeys(trial.rows), str(failure)
        return [
            Sample(row, trial.system, trial.variant, trial.run, readings[row], error)
            for row in trial.rows
        ]

    def _read(self, trial: PlannedTrial) -> Readings:
        # The name is short because Ray puts Unix sockets, with their 107-byte paths, below it.
        with tempfile.TemporaryDirectory(prefix="bench-") as name:
            scratch = Path(name)
            log, output = scratch / "trial.log", scratch / "readings.json"
            command = [*self.prefix, sys.executable, "-m", "benchmarks.race.trial_main"]
            command += [trial.workload, str(trial.size), trial.system, trial.variant, str(output)]
            try:
                status = run_contained(command, scratch, _environment(name), log, self.time_limit)
            except TimeoutError as timeout:
                raise TrialFailed(f"{timeout}\n{_tail(log)}") from None
            if status != 0 or not output.exists():
                raise TrialFailed(f"Exit status {status}.\n{_tail(log)}")
            return json.loads(output.read_text())


def _environment(scratch: str) -> dict[str, str]:
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(SETTING_PREFIXES)
    }
    return inherited | {
        # Parsl starts its helpers by name.
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]),
        "PYTHONPATH": str(PROJECT_ROOT),
        "PYTHONUSERBASE": site.getuserbase(),
        "HOME": scratch,
        "XDG_CONFIG_HOME": scratch,
        "TMPDIR": scratch,
        "RAY_USAGE_STATS_ENABLED": "0",
    }


def _tail(log: Path) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-LOG_LINES_IN_AN_ERROR:])
