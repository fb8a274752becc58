"""The systems in the race. Adapters are named, not imported: importing one is measured."""

from dataclasses import dataclass

from benchmarks.race.variants import CHEAPEST_VARIANT, VARIANTS

WORKERS = 2
SUBJECT = "tidemill"


@dataclass(frozen=True)
class System:
    name: str
    title: str
    adapter: str
    package: str | None = None
    """The distribution that must be installed; None for the standard library."""
    variants: tuple[str, ...] = (CHEAPEST_VARIANT,)
    takes_futures: bool = True
    needs_isolation: bool = False
    """Whether it listens on, or probes, addresses other than loopback."""


SYSTEMS = {
    system.name: system
    for system in [
        System(
            SUBJECT,
            "Tidemill",
            "benchmarks.race.systems.dask_api:TidemillAdapter",
            package="tidemill",
            variants=tuple(VARIANTS),
        ),
        System(
            "dask", "dask", "benchmarks.race.systems.dask_api:DaskAdapter", package="distributed"
        ),
        System(
            "parsl",
            "Parsl HTEX",
            "benchmarks.race.systems.parsl_htex:ParslAdapter",
            package="parsl",
            needs_isolation=True,
        ),
        System(
            "ray",
            "Ray",
            "benchmarks.race.systems.ray_core:RayAdapter",
            package="ray",
            needs_isolation=True,
        ),
        System(
            "executor",
            "ProcessPoolExecutor",
            "benchmarks.race.systems.process_pool_executor:ExecutorAdapter",
            takes_futures=False,
        ),
        System(
            "pool",
            "multiprocessing.Pool",
            "benchmarks.race.systems.multiprocessing_pool:PoolAdapter",
            takes_futures=False,
        ),
    ]
}
