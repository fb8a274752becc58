"""The executor: its cluster's life cycle, and a standard future for each task."""

import concurrent.futures
import functools
import os
from collections.abc import Callable
from typing import Any

from parsl.app.errors import AppTimeout
from parsl.executors.base import ParslExecutor
from parsl.executors.errors import BadStateException, ExecutorError
from parsl.providers import LocalProvider, SlurmProvider
from parsl.utils import RepresentationMixin

from tidemill.client.client import Client
from tidemill.client.future import Future
from tidemill.client.submission.options import task_options
from tidemill.cluster.base import Cluster
from tidemill.cluster.batch.cluster import BatchCluster
from tidemill.cluster.local import LocalCluster
from tidemill.integrations.parsl import providers
from tidemill.integrations.parsl.apps import App, Apps
from tidemill.integrations.parsl.batches import Batches, launcher_of_this_thread
from tidemill.integrations.parsl.specifications import NOTHING, Nodes, read_specification
from tidemill.model.errors import FutureCancelledError
from tidemill.protocol.failures import out_of_time

_MOST_IN_A_BATCH = 64


class TidemillExecutor(ParslExecutor, RepresentationMixin):
    """A Parsl executor that runs apps on a Tidemill cluster.

    Put it in your Parsl configuration in place of another executor. Dependencies, retries and
    caching remain Parsl's. With neither ``cluster`` nor ``provider``, it starts a ``LocalCluster``
    with a worker for each core, and closes it with Parsl. It needs the extra ``tidemill[parsl]``.
    See "The Parsl executor" in the reference for providers, resource specifications and files.

    Parameters
    ----------
    cluster
        A running cluster, or its address. It stays yours to scale and to close.
    label
        The name by which apps choose this executor. The default is ``"tidemill"``.
    working_dir
        Where Parsl puts the files that it downloads or unzips.
    bulk_mode
        This has no effect, since submissions are always batched, with no waiting period.
    provider
        A ``SlurmProvider`` or ``LocalProvider`` to build a cluster from. That cluster starts with
        ``parsl.load``, is ``executor.cluster``, and closes with Parsl. A block is one Slurm job, or
        this machine's cores, with a worker on each core. The cluster starts with ``init_blocks``
        and adapts between ``min_blocks`` and ``max_blocks``; Parsl's ``strategy`` and
        ``max_idletime`` do not apply. What a provider cannot say, such as the network interface,
        comes from the settings under ``jobqueue.slurm``.

    Raises
    ------
    ValueError
        If you give both ``cluster`` and ``provider``, or the bounds on blocks allow no work.
    TypeError
        If the provider is of another kind. Give ``cluster`` instead.
    NotImplementedError
        If the provider has a launcher that Tidemill cannot follow, or is a ``LocalProvider`` with
        several nodes.

    Examples
    --------
    >>> import parsl
    >>> from tidemill.integrations.parsl import TidemillExecutor
    >>> @parsl.python_app
    ... def double(x):
    ...     return 2 * x
    >>> with parsl.load(parsl.Config(executors=[TidemillExecutor()])):
    ...     double(21).result()
    42
    """

    def __init__(
        self,
        cluster: Cluster | str | None = None,
        label: str = "tidemill",
        working_dir: str | os.PathLike[str] | None = None,
        bulk_mode: bool = False,
        *,
        provider: LocalProvider | SlurmProvider | None = None,
    ) -> None:
        super().__init__()
        if cluster is not None and provider is not None:
            raise ValueError("A provider describes a new cluster. Give cluster= or provider=.")
        providers.check(provider)
        self.cluster: Any = cluster
        self.label = label
        self.working_dir = None if working_dir is None else os.path.abspath(working_dir)
        self.bulk_mode = bulk_mode
        self.provider = provider
        self._owns_cluster = cluster is None
        self._client: Client | None = None
        self._nodes: Nodes | None = None
        self._apps = Apps()
        self._sends, self._deliveries = Batches(_MOST_IN_A_BATCH), Batches()

    def start(self) -> None:
        """Connect to the cluster, after starting one if none was given. ``parsl.load`` calls this.

        Raises
        ------
        ValueError
            If the cluster is asynchronous.
        """
        if self._client is not None:
            return
        if self._owns_cluster:
            self.cluster = providers.start_cluster(self.provider)
        elif getattr(self.cluster, "asynchronous", False):
            raise ValueError("Parsl blocks, so it needs a cluster without asynchronous=True.")
        try:
            self._client = Client(self.cluster, set_as_default=False)
            self._client._require_open()
            self._nodes = _nodes_of(self.cluster)
        except BaseException:
            self._let_go()
            raise

    def submit(  # type: ignore[override]  # An app may have a keyword called "func".
        self,
        func: Callable[..., Any],
        resource_specification: dict[str, Any],
        /,
        *args: Any,
        **kwargs: Any,
    ) -> concurrent.futures.Future[Any]:
        """Run one call of an app. Parsl calls this when the app's inputs are ready.

        Parameters
        ----------
        func
            The app's function.
        resource_specification
            The app's ``parsl_resource_specification``, such as ``{"cores": 4}``.
        *args, **kwargs
            The app's arguments.

        Returns
        -------
        concurrent.futures.Future
            The app's result or error.

        Raises
        ------
        parsl.executors.errors.ExecutorError
            If the executor is not running.
        parsl.executors.errors.InvalidResourceSpecification
            If the specification has a bad value.
        """
        client = self._client
        if client is None:
            raise ExecutorError(self, "it is not running. Give its Config to parsl.load first.")
        app, wish = self._apps.get(func), NOTHING
        if resource_specification or kwargs.get("walltime") is not None:
            wish = read_specification(
                resource_specification or {}, kwargs.get("walltime"), app, self._nodes
            )
        options: tuple[Any, ...] = ()
        if app.is_bash or wish is not NOTHING:
            options = task_options(wish.priority, 0, wish.resources, None, False, app.is_bash)
        function = app.launcher if app.is_bash or "ranks" in wish.resources else app.function
        call = (args, kwargs, os.getcwd(), wish.runs_once)
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        future.set_running_or_notify_cancel()  # Parsl never cancels, and expects an outcome.
        launcher, walltime = launcher_of_this_thread(), wish.resources.get("walltime")
        settle = functools.partial(self._settle, future, app, walltime, launcher)

        def send() -> None:
            try:
                task = client._submitter.submit(function, call, {}, None, False, options, app.name)
            except Exception as error:
                future.set_exception(self._broken(error) if client._session.ended else error)
            else:
                task.add_done_callback(settle)

        self._sends.add(send, launcher)
        return future

    def shutdown(self) -> None:
        """Disconnect, and close the cluster if this executor started it. Parsl calls this."""
        self._let_go()
        super().shutdown()

    def monitor_resources(self) -> bool:
        """Return False, because Parsl's resource monitoring is not supported.

        Its monitor forks beside the worker's threads, and cannot follow MPI ranks.
        """
        return False

    def _let_go(self) -> None:
        client, self._client = self._client, None
        self._sends.flush()
        try:
            if client is not None:
                client.close()
            self._deliveries.flush()
        finally:
            if self._owns_cluster and self.cluster is not None:
                self.cluster.close()

    def _settle(
        self,
        future: concurrent.futures.Future[Any],
        app: App,
        walltime: float | None,
        launcher: concurrent.futures.Executor | None,
        task: Future,
    ) -> None:
        try:
            value = task.result()
        except BaseException as error:
            future.set_exception(self._in_parsls_terms(error, app, walltime, task))
        else:
            self._deliveries.add(functools.partial(future.set_result, value), launcher)
        finally:
            task.release()  # An exception's traceback would hold it.

    def _in_parsls_terms(
        self, error: BaseException, app: App, walltime: float | None, task: Future
    ) -> BaseException:
        if isinstance(error, FutureCancelledError) and task.cancelled():
            return self._broken(error)
        if walltime and type(error) is TimeoutError and out_of_time(walltime).message in str(error):
            return AppTimeout(
                f"The app {app.name} was stopped after its walltime of {walltime:g} s. "
                "Give it more, or less to do."
            )
        return error

    def _broken(self, cause: BaseException) -> Exception:
        error = BadStateException(self, cause)  # type: ignore[no-untyped-call]
        error.__cause__ = cause
        return error


def _nodes_of(cluster: Cluster | None) -> Nodes | None:
    if isinstance(cluster, BatchCluster):
        shape = cluster._worker_shape()
        return Nodes(shape.nodes, int(shape.nthreads * shape.siblings))
    return Nodes(1, None) if isinstance(cluster, LocalCluster) else None
