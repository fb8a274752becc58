"""The rows of the table, and the bars that Tidemill must clear on each."""

from dataclasses import dataclass, replace

from benchmarks.race.systems import SUBJECT, SYSTEMS


@dataclass(frozen=True)
class Lead:
    """Tidemill must be at least `factor` times better than `peer`."""

    peer: str
    factor: float


@dataclass(frozen=True)
class Ceiling:
    """Tidemill's value must be at most `limit`."""

    limit: float


Bar = Lead | Ceiling


@dataclass(frozen=True)
class Row:
    name: str
    title_template: str
    unit: str
    workload: str
    """``module:function``. Rows with the same workload and size are filled by one trial."""
    size: int = 1
    bars: tuple[Bar, ...] = ()
    higher_is_better: bool = False
    systems: tuple[str, ...] = tuple(SYSTEMS)

    @property
    def title(self) -> str:
        return self.title_template.format(size=f"{self.size:,}")

    def scaled(self, factor: float) -> "Row":
        return replace(self, size=max(1, round(self.size * factor)))


_THROUGHPUT_BARS = (Lead("dask", 30), Lead("ray", 10), Lead("executor", 2))
_GRAPH_SYSTEMS = tuple(name for name, system in SYSTEMS.items() if system.takes_futures)
_ARRAY_MEBIBYTES = 256

ROWS = {
    row.name: row
    for row in [
        Row(
            "map",
            "{size} empty tasks by map",
            "tasks/s",
            "benchmarks.race.workloads.throughput:by_map",
            size=20_000,
            bars=_THROUGHPUT_BARS,
            higher_is_better=True,
        ),
        Row(
            "submit",
            "{size} empty tasks by submit",
            "tasks/s",
            "benchmarks.race.workloads.throughput:by_submit",
            size=20_000,
            bars=_THROUGHPUT_BARS,
            higher_is_better=True,
        ),
        Row(
            "round-trip",
            "One task there and back",
            "ms",
            "benchmarks.race.workloads.latency:round_trip",
            size=300,
            bars=(Lead("dask", 10), Lead("ray", 2)),
        ),
        Row(
            "chain",
            "Chain of {size}",
            "ms",
            "benchmarks.race.workloads.graphs:chain",
            size=1_000,
            bars=(Lead("dask", 15),),
            systems=_GRAPH_SYSTEMS,
        ),
        Row(
            "tree",
            "Tree of {size} leaves",
            "ms",
            "benchmarks.race.workloads.graphs:tree",
            size=4_096,
            bars=(Lead("dask", 25),),
            systems=_GRAPH_SYSTEMS,
        ),
        Row(
            "shortest-task",
            "Shortest task at 50% efficiency",
            "ms",
            "benchmarks.race.workloads.granularity:shortest_task",
            size=20_000,
            bars=(Lead("dask", 20),),
            systems=(SUBJECT, "dask"),
        ),
        Row(
            "start-up",
            "Import, start and first result",
            "ms",
            "benchmarks.race.workloads.start_up:first_result",
            bars=(Lead("dask", 3),),
        ),
        Row(
            "idle-memory",
            "Memory when idle (PSS)",
            "MiB",
            "benchmarks.race.workloads.memory:idle",
            bars=(Lead("dask", 2),),
        ),
        Row(
            "queued-memory",
            "Memory for each of {size} queued tasks",
            "bytes",
            "benchmarks.race.workloads.memory:queued",
            size=10_000,
            bars=(Lead("dask", 3),),
        ),
        Row(
            "array-time",
            "{size} MiB array there and back",
            "ms",
            "benchmarks.race.workloads.large_array:there_and_back",
            size=_ARRAY_MEBIBYTES,
            bars=(Lead("dask", 1),),
        ),
        Row(
            "array-copies",
            "{size} MiB array, peak extra in one process",
            "copies",
            "benchmarks.race.workloads.large_array:there_and_back",
            size=_ARRAY_MEBIBYTES,
            # One copy, and a twentieth for buffers and bookkeeping.
            bars=(Ceiling(1.05),),
        ),
    ]
}
