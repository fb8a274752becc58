"""The client's methods for preparing workers, present and future."""

from __future__ import annotations

import asyncio
import concurrent.futures
import logging
import os
from collections.abc import Callable, Mapping
from typing import Any

from xxhash import xxh3_128_digest

from tidemill.client.base import ClientBase
from tidemill.client.fingerprint.fingerprint import read_sources_again
from tidemill.client.plugins import Place, check_plugin, note_upload
from tidemill.client.provenance.provenance import sources
from tidemill.client.scheduler_methods import result_of
from tidemill.client.submission.worker_calls import pickled_call, statuses
from tidemill.protocol.connections.coordination import Subscribe
from tidemill.protocol.connections.questions import RestartWorkers, RunOnScheduler, SetUp, TearDown


class PluginMethods(ClientBase):
    def register_plugin(
        self, plugin: Any, name: str | None = None, idempotent: bool | None = None
    ) -> Any:
        """Run ``plugin.setup(worker)`` in every worker, both now and whenever one arrives.

        A worker runs it before it takes another task. If the setup fails in a worker that
        arrives later, you get a warning and that worker goes on.

        Parameters
        ----------
        plugin
            An instance of a ``WorkerPlugin``, or any object with a ``setup`` or ``teardown``
            method. Each worker gets a copy. A ``SchedulerPlugin`` runs in the scheduler instead.
        name
            Its key in ``worker.plugins``, and the name to unregister it by. The default is
            ``plugin.name`` if there is one, and otherwise a unique name.
        idempotent
            A plugin that already has this name is normally torn down and replaced. Pass True to
            keep that one and do nothing. The default is ``plugin.idempotent`` if there is one.

        Returns
        -------
        dict
            ``{"status": "OK"}`` for each worker, by its address.

        Raises
        ------
        Exception
            Whatever ``setup`` raised in a worker. The plugin is then not registered.
        TypeError
            If ``plugin`` is a class rather than an instance, or has neither method.
        NotImplementedError
            If it has a ``transition`` method, or another of dask's hooks that is absent.

        Examples
        --------
        >>> class Units(WorkerPlugin):
        ...     def setup(self, worker):
        ...         worker.mile = 1609.344
        >>> _ = client.register_plugin(Units(), name="units")
        >>> client.submit(lambda: get_worker().mile).result()
        1609.344
        """
        place = check_plugin(plugin)
        name = name or getattr(plugin, "name", None)
        name = str(name or f"{type(plugin).__name__}-{os.urandom(8).hex()}")
        once = bool(getattr(plugin, "idempotent", False) if idempotent is None else idempotent)
        if place is Place.SCHEDULER:
            answer = self._ask(
                RunOnScheduler(pickled_call(_add_to_scheduler, (plugin, name, once)))
            )
            return self._reply(answer, None, result_of)
        from tidemill.worker.task.setup.installers import InstallPlugin
        from tidemill.worker.task.setup.plugins import set_up

        waiter, what = self._waiter(None), f"the plugin {name!r}"
        setup = SetUp(what, pickled_call(set_up, (name, plugin)), once)
        if place is Place.WORKERS:
            return self._reply(self._upload(setup, plugin), None, statuses)

        async def set_up_and_restart() -> Any:
            if isinstance(plugin, InstallPlugin):  # First alone, since nodes may share their files.
                install = pickled_call(asyncio.to_thread, (plugin._install,))
                answer = self._ask(RunOnScheduler(install))
                result_of(await waiter.answer(answer, what))
            done = statuses(await waiter.answer(self._upload(setup, plugin), what))
            if done and getattr(plugin, "restart", False):
                await waiter.answer(self._ask(RestartWorkers(tuple(done), None, False)), what)
            return done

        return waiter.run(set_up_and_restart())

    def register_worker_callbacks(self, setup: Callable[..., Any] | None = None) -> Any:
        """Call a function in every worker, both now and whenever one arrives.

        Parameters
        ----------
        setup
            The function. If it has a parameter named ``dask_worker``, that gets the worker.
        """
        from tidemill.worker.task.setup.plugins import Callback

        return self.register_plugin(Callback(setup or (lambda: None)))

    def register_worker_plugin(
        self, plugin: Any, name: str | None = None, nanny: bool | None = None
    ) -> Any:
        """Do what ``register_plugin`` does. This is dask's older name for it.

        Parameters
        ----------
        plugin
            An instance of a ``WorkerPlugin``.
        name
            The name to unregister it by. The default is ``plugin.name``, or else a unique name.
        nanny
            Accepted for dask's sake. The plugin's class decides.
        """
        return self.register_plugin(plugin, name)

    def unregister_worker_plugin(self, name: str, nanny: bool | None = None) -> Any:
        """Remove a plugin, and run its ``teardown(worker)`` in every worker.

        Parameters
        ----------
        name
            The name that it was registered under.
        nanny
            Accepted for dask's sake. All plugins of workers share one set of names.

        Returns
        -------
        dict
            ``{"status": "OK"}`` for each worker, by its address.

        Raises
        ------
        ValueError
            If no plugin has that name.
        """
        from tidemill.worker.task.setup.plugins import tear_down

        def conclude(outcomes: dict[str, Any] | None) -> Any:
            if outcomes is None:
                raise ValueError(f"The worker plugin {name!r} does not exist.")
            return statuses(outcomes)

        answer = self._ask(TearDown(f"the plugin {name!r}", pickled_call(tear_down, (name,))))
        return self._reply(answer, None, conclude)

    def upload_file(self, filename: str | os.PathLike[str], load: bool = True) -> Any:
        """Copy a file into the ``local_directory`` of every worker, present and future.

        Tasks can then import it, if it is a ``.py``, ``.zip``, ``.egg``, ``.whl`` or ``.pyz``
        file. Calls that you submit afterwards get new keys, so none reuses a result that was
        computed with the old code.

        Parameters
        ----------
        filename
            The path of the file, which may hold up to 256 MiB. Pass larger files to tasks as
            ``File`` arguments.
        load
            Whether workers import the code at once, or reload it if they had imported it
            before. They do by default.

        Returns
        -------
        dict
            The ``"status"`` and the ``"nbytes"`` sent for each worker, by its address.

        Raises
        ------
        OSError
            If the file cannot be read, or is a folder.
        ValueError
            If it is too large, or cannot be imported under its name.
        Exception
            Whatever importing it raised in a worker.

        Examples
        --------
        >>> from pathlib import Path
        >>> _ = Path("units.py").write_text("MILE = 1609.344")
        >>> _ = client.upload_file("units.py")
        >>> def metres(miles):
        ...     import units
        ...     return miles * units.MILE
        >>> client.submit(metres, 2).result()
        3218.688
        """
        from tidemill.worker.task.setup.uploads import read_upload, receive

        name, content = read_upload(filename, load)
        call = pickled_call(receive, (name, content, load))
        answer = self._ask(SetUp(f"the file {name!r}", call, False))
        self._note_uploads({name: content})
        return self._reply(answer, None, lambda reply: statuses(reply, nbytes=len(content)))

    def forward_logging(
        self, logger_name: str | None = None, level: int | str = logging.NOTSET
    ) -> Any:
        """Have a logger's records in the workers handled by the logger of that name here.

        Tasks' warnings reach you anyway, as do the records of your own loggers at the level that
        you have set here. This adds a logger whose level is set in the workers, and keeps all the
        attributes of its records.

        Parameters
        ----------
        logger_name
            The logger's name. The default is the root logger.
        level
            The lowest level to pass on, of those that the workers' logger lets through.
        """
        from tidemill.worker.task.logs import ForwardLogger

        plugin = ForwardLogger(logger_name or "", level)
        self._session.subscriptions.handlers[plugin.name] = _handle_record
        self._ask(Subscribe(plugin.name, True))
        return self.register_plugin(plugin)

    def unforward_logging(self, logger_name: str | None = None) -> Any:
        """Undo ``forward_logging``.

        Parameters
        ----------
        logger_name
            The logger's name. The default is the root logger.
        """
        from tidemill.worker.task.logs import ForwardLogger

        name = ForwardLogger(logger_name or "", logging.NOTSET).name
        answer = self.unregister_worker_plugin(name)
        self._ask(Subscribe(name, False))
        return answer

    def _upload(self, setup: SetUp, plugin: Any) -> concurrent.futures.Future[Any]:
        from tidemill.worker.task.setup.upload_plugins import UploadDirectory, UploadFile

        answer = self._ask(setup)
        if isinstance(plugin, UploadFile | UploadDirectory):
            self._note_uploads(plugin._files)
        return answer

    def _note_uploads(self, files: Mapping[str, bytes]) -> None:
        """Later calls get new keys."""
        sources.uploaded.update((name, xxh3_128_digest(each)) for name, each in files.items())
        note_upload(self._session)
        read_sources_again()


def _add_to_scheduler(plugin: Any, name: str, once: bool, dask_scheduler: Any) -> Any:
    return dask_scheduler._plugins.add(plugin, name, once)


def _handle_record(event: tuple[float, dict[str, Any]]) -> None:
    record = logging.makeLogRecord(event[1])
    logging.getLogger(record.name).handle(record)
