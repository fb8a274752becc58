"""2,000 commands ``["true"]`` on a local cluster, beside ``xargs -P`` on the same cores."""

import statistics
import subprocess
import sys
import time

from tidemill import Client

COMMANDS, RUNS, BAR = 2000, 7, 0.7


def by_tidemill(client: Client) -> float:
    began = time.perf_counter()
    results = client.gather([client.shell(["true"]) for _ in range(COMMANDS)])
    if any(result.returncode for result in results):
        sys.exit("A command failed.")
    return COMMANDS / (time.perf_counter() - began)


def by_xargs(slots: int) -> float:
    began = time.perf_counter()
    subprocess.run(["xargs", f"-P{slots}", "-n1", "true"], input=b"x\n" * COMMANDS, check=True)
    return COMMANDS / (time.perf_counter() - began)


def main() -> bool:
    with Client(dashboard_address=None) as client:
        slots = sum(client.nthreads().values())
        pairs = [(by_tidemill(client), by_xargs(slots)) for _ in range(RUNS)]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    print(f"Commands a second on {slots} cores: Tidemill {ours:,.0f}, xargs {theirs:,.0f}.")
    print(f"That is {ours / theirs:.2f} times its rate; the bar is {BAR}.")
    return ours / theirs >= BAR


if __name__ == "__main__":
    sys.exit(not main())
