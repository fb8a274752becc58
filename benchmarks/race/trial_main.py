"""The program of a trial's process. It imports little, to leave start-up and memory honest."""

import json
import pkgutil
import sys
from pathlib import Path

from benchmarks.race.systems import SYSTEMS
from benchmarks.race.trial import Trial
from benchmarks.race.variants import VARIANTS


def main(workload: str, size: str, system_name: str, variant: str, output: str) -> None:
    system = SYSTEMS[system_name]
    if system.needs_isolation:
        from benchmarks.support.namespace import is_loopback_only

        if not is_loopback_only():
            sys.exit(f"{system.title} is only started in a loopback-only network namespace.")
    readings = pkgutil.resolve_name(workload)(Trial(system, VARIANTS[variant], int(size)))
    Path(output).write_text(json.dumps(readings))


if __name__ == "__main__":
    main(*sys.argv[1:])
