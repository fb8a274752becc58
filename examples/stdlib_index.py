"""Index the names that Python's standard library defines and uses, on an adaptive cluster.

Each source file is parsed by one task, and a tree of tasks merges the indexes. The cluster starts
with no workers and ends with none, and the answer is checked against a serial run.
"""

import ast
import sys
import sysconfig
import time
import warnings
from collections import Counter
from pathlib import Path

from tidemill import Client, LocalCluster

FAN_IN = 8
LEFT_OUT = {"site-packages", "dist-packages", "test", "tests"}


def index_file(path: Path) -> Counter[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(path.read_bytes())
    except SyntaxError:
        return Counter()
    return Counter(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))


def merge(indexes: list[Counter[str]]) -> Counter[str]:
    total: Counter[str] = Counter()
    for index in indexes:
        total.update(index)
    return total


def main() -> int:
    root = Path(sysconfig.get_path("stdlib"))
    files = sorted(p for p in root.rglob("*.py") if LEFT_OUT.isdisjoint(p.relative_to(root).parts))
    print(f"Indexing {len(files)} files of the standard library.")

    with LocalCluster(n_workers=0) as cluster, Client(cluster) as client:
        adaptive = cluster.adapt(minimum=0)
        began, wall_clock = time.perf_counter(), time.time()
        layer = client.map(index_file, files)
        while len(layer) > 1:
            groups = [layer[start : start + FAN_IN] for start in range(0, len(layer), FAN_IN)]
            layer = client.map(merge, groups)
        layer[0].exception()  # Waits, and leaves the result in the cluster for now.
        parallel_seconds = time.perf_counter() - began

        while cluster.workers:
            time.sleep(0.05)
        workers = 0
        for when, change in adaptive.log:
            workers = change["n"] if change["status"] == "up" else workers - len(change["workers"])
            print(f"  {when - wall_clock:5.2f} s  {change['status']:>4} to {workers} workers")
        index = layer[0].result()  # No worker is left, and the result is still there.

    began = time.perf_counter()
    expected = merge([index_file(path) for path in files])
    serial_seconds = time.perf_counter() - began

    print(f"{len(index)} names; most used: {', '.join(name for name, _ in index.most_common(5))}.")
    print(f"Cluster: {parallel_seconds:.1f} s. Serial: {serial_seconds:.1f} s.")
    print("The answers are equal." if index == expected else "THE ANSWERS DIFFER.")
    return index != expected


if __name__ == "__main__":
    sys.exit(main())
