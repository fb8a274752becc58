"""The cluster that one of Parsl's providers describes. A block is a job, or this machine."""

import contextlib
from typing import Any

from parsl import launchers
from parsl.providers import LocalProvider, SlurmProvider

from tidemill.cluster.base import Cluster
from tidemill.cluster.batch.slurm import SlurmCluster
from tidemill.cluster.local import LocalCluster
from tidemill.integrations.parsl.slurm import slurm_options
from tidemill.integrations.parsl.worker_init import variables_set_by
from tidemill.model.arguments import warn
from tidemill.runtime.machine import core_count

# All that these do is to start a pool of workers on each node, which Tidemill does itself.
_PLAIN_LAUNCHERS = (
    launchers.SimpleLauncher,
    launchers.SingleNodeLauncher,
    launchers.SrunLauncher,
    launchers.MpiExecLauncher,
    launchers.MpiRunLauncher,
    launchers.GnuParallelLauncher,
)


def check(provider: Any) -> None:
    """Refuse what can be seen without starting anything."""
    if provider is None:
        return
    if type(provider) not in (LocalProvider, SlurmProvider):  # A subclass may submit otherwise.
        raise TypeError(
            f"provider must be a SlurmProvider or a LocalProvider, not a "
            f"{type(provider).__name__}. For anything else, give cluster= a Tidemill cluster."
        )
    launcher, is_local = provider.launcher, type(provider) is LocalProvider
    is_plain = type(launcher) in _PLAIN_LAUNCHERS and not getattr(launcher, "overrides", "")
    if not is_plain and (is_local or type(launcher) is not launchers.WrappedLauncher):
        raise NotImplementedError(
            f"Tidemill starts its workers itself, and cannot do so as {launcher!r} would. Remove "
            "the launcher or its overrides, and put what Slurm must know in scheduler_options."
        )
    if is_local and provider.nodes_per_block != 1:
        raise NotImplementedError(
            "A LocalProvider's workers run on this machine only. Inside a Slurm job, give "
            "cluster=SlurmCluster(use_allocation=True, ...) instead of nodes_per_block."
        )
    if not 0 <= provider.min_blocks <= provider.max_blocks or provider.max_blocks < 1:
        raise ValueError(
            f"No app could run with min_blocks={provider.min_blocks} and "
            f"max_blocks={provider.max_blocks}. Raise max_blocks."
        )
    if provider.parallelism != 1:
        warn(
            f"parallelism={provider.parallelism} has no effect: Tidemill scales by how long the "
            "waiting work will take. Remove it, and bound the cluster with max_blocks."
        )


def start_cluster(provider: Any) -> Cluster:
    if provider is None:
        return LocalCluster(dashboard_address=None)
    cluster: Cluster
    if type(provider) is LocalProvider:
        env, workers = variables_set_by(provider.worker_init), core_count()
        cluster = LocalCluster(n_workers=0, dashboard_address=None, env=env)
    else:
        options = slurm_options(provider)
        cluster, workers = SlurmCluster(**options), options["processes"] * options["nodes"]
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(cluster.close)
        cluster.scale(min(provider.init_blocks, provider.max_blocks) * workers)
        cluster.adapt(minimum=provider.min_blocks * workers, maximum=provider.max_blocks * workers)
        on_failure.pop_all()
    return cluster
