"""Records of what the cluster did during a block of the user's program."""

import os
from typing import Any, Literal, Self

from tidemill.client.client import Client
from tidemill.client.current import get_client
from tidemill.client.deposits import new_token
from tidemill.protocol.connections.debugging import CountRuns, ReadRuns, Report, WantProfile


class performance_report:
    """Profile the tasks of a ``with`` block, and at its end save the report as one HTML file.

    It is what ``cluster.report`` writes, so its other pages cover the cluster's whole life so far.
    With an asynchronous client, use ``async with``.

    Parameters
    ----------
    filename
        The file to write. If it exists, it is replaced.
    stacklevel, mode, storage_options
        Accepted for dask's sake. They have no effect.
    redact
        As for ``cluster.report``.
    """

    def __init__(
        self,
        filename: str | os.PathLike[str] = "dask-report.html",
        stacklevel: int = 1,
        mode: str | None = None,
        storage_options: Any = None,
        *,
        redact: bool = False,
    ) -> None:
        self.filename = filename
        self._redact = redact
        self._token = new_token()

    def __enter__(self) -> Self:
        self._client = get_client()
        self._path = os.path.abspath(os.path.expanduser(self.filename))
        if not os.path.isdir(folder := os.path.dirname(self._path)):  # Before the work, not after.
            raise FileNotFoundError(f"The report cannot be saved, since {folder} is not a folder.")
        self._client._ask(WantProfile(self._token, True))
        return self

    def __exit__(self, *_: object) -> None:
        self._client._reply(self._client._ask(Report()), None, self._save)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        await self._client._reply(self._client._ask(Report()), True, self._save)

    def _save(self, story: dict[str, Any]) -> None:
        from tidemill.dashboard.document import save_report

        self._client._ask(WantProfile(self._token, False))
        save_report(story, self._path, redact=self._redact)


class get_task_stream:
    """Collect a record of each run that ends during a ``with`` block.

    With an asynchronous client, use ``async with``.

    Parameters
    ----------
    client
        The default is what ``get_client()`` returns.
    plot, filename
        As for ``Client.get_task_stream``.

    Attributes
    ----------
    data
        After the block, the records, as ``Client.get_task_stream`` gives them.
    figure
        After the block, what ``plot`` has asked for.

    Examples
    --------
    >>> with get_task_stream() as stream:
    ...     _ = client.gather(client.map(abs, range(-3, 0), pure=False))
    >>> len(stream.data)
    3
    """

    def __init__(
        self,
        client: Client[Any] | None = None,
        plot: bool | Literal["save"] = False,
        filename: str | os.PathLike[str] = "task-stream.html",
    ) -> None:
        self.client = client or get_client()
        self.data: list[dict[str, Any]] = []
        self.figure: Any = None
        self._plot, self._filename = plot, filename

    def __enter__(self) -> Self:
        self._first = self.client._ask(CountRuns())
        return self

    def __exit__(self, *_: object) -> None:
        self._keep(self._read(self.client._reply(self._first), None))

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self._keep(await self._read(await self.client._reply(self._first, True), True))

    def _read(self, first: int, asynchronous: bool | None) -> Any:
        question = ReadRuns(first, None, None, None)
        return self.client._task_stream(question, self._plot, self._filename, asynchronous)

    def _keep(self, answer: Any) -> None:
        runs, self.figure = answer if self._plot else (answer, None)
        self.data += runs
