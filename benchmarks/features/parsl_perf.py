"""Parsl's own ``parsl-perf`` on Tidemill, on HighThroughputExecutor and on ThreadPoolExecutor.

The last does next to nothing for a task, so its rate shows what Parsl itself costs.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.support.namespace import isolation_prefix
from tidemill.runtime.machine import core_count

BAR = 1.5
OURS, HTEX, THREADS = "TidemillExecutor", "HighThroughputExecutor", "ThreadPoolExecutor"
EXAMPLE = Path(__file__).parents[2] / "examples" / "parsl_config.py"
PEERS = {
    HTEX: "address='127.0.0.1', max_workers_per_node={cores}, "
    "provider=LocalProvider(init_blocks=1, min_blocks=1, max_blocks=1)",
    THREADS: "max_threads={cores}",
}
CONFIG = """\
from parsl import Config
from parsl.executors import {name}
from parsl.providers import LocalProvider

config = Config(executors=[{name}({arguments})], usage_tracking=0)
"""


def rate_of(name: str, prefix: list[str], seconds: float) -> float:
    """Tasks a second in the last iteration, which is the one that lasts about ``seconds``."""
    with tempfile.TemporaryDirectory() as folder:
        config = EXAMPLE
        if name in PEERS:
            config, arguments = Path(folder, "config.py"), PEERS[name].format(cores=core_count())
            config.write_text(CONFIG.format(name=name, arguments=arguments))
        # HighThroughputExecutor finds its own programs on the PATH.
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        done = subprocess.run(
            [*prefix, "parsl-perf", "--config", str(config), "--time", str(seconds)],
            cwd=folder,
            env={**os.environ, "PATH": path},
            capture_output=True,
            text=True,
            timeout=120 + 20 * seconds,
        )
    if done.returncode:
        sys.exit(f"parsl-perf failed with {name}:\n{done.stderr[-4000:]}")
    return float(re.findall(r"Tasks per second: ([\d.]+)", done.stdout)[-1])


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", type=float, default=10, help="seconds for an iteration")
    parser.add_argument("--runs", type=int, default=3, help="turns that each executor takes")
    options = parser.parse_args()
    prefix = isolation_prefix()
    if prefix is None:
        sys.exit(f"{HTEX} uses every interface, so this needs a machine where unshare -rn works.")
    rates = {name: [] for name in (OURS, *PEERS)}
    for _ in range(options.runs):
        for name, seen in rates.items():
            seen.append(rate_of(name, prefix, options.time))
    medians = {name: statistics.median(seen) for name, seen in rates.items()}
    print(f"Tasks a second on {core_count()} cores, as the median and range of {options.runs}:")
    for name, seen in rates.items():
        print(f"  {name:24}{medians[name]:7,.0f}  ({min(seen):,.0f} to {max(seen):,.0f})")
    ratio = medians[OURS] / medians[HTEX]
    print(f"That is {ratio:.2f} times the rate of {HTEX}; the bar is {BAR}.")
    return ratio >= BAR


if __name__ == "__main__":
    sys.exit(not main())
