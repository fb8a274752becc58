"""Events, variables and queues across a cluster."""

from typing import Any

from tidemill.client.client import Client
from tidemill.client.coordination.named import Named, NoClient
from tidemill.client.deposits import (
    ask_patiently,
    deposit_of,
    seconds_of,
    tell,
    withdraw,
)
from tidemill.config.units import Duration
from tidemill.model.arguments import whole_number
from tidemill.model.keys import Key
from tidemill.protocol.connections.coordination import (
    AwaitFlag,
    CountQueue,
    GetVariable,
    PutInQueue,
    SetFlag,
    SetVariable,
    TakeFromQueue,
    UseQueue,
)
from tidemill.runtime.service import Done


class Event(Named):
    """A flag that any task or client of a cluster can set, clear and wait for.

    With an asynchronous client, await its methods.

    Parameters
    ----------
    name
        Events of the same name are one. By default it gets a new, unique name.
    client
        The client to use. The default is what ``get_client()`` returns where it is used.

    Examples
    --------
    >>> go = Event()
    >>> runner = client.submit(go.wait)
    >>> go.set()
    >>> runner.result()
    True
    """

    def __init__(self, name: Key | None = None, client: Client | None = None) -> None:
        super().__init__(name, client)

    def wait(self, timeout: Duration | None = None) -> Any:
        """Wait until it is set. Return True, or False if the time ran out.

        Parameters
        ----------
        timeout
            How long to wait, in seconds or as text such as ``"1 minute"``. By default there is
            no limit.
        """
        client, question = self.client, AwaitFlag(self.name, seconds_of(timeout))
        waiter = client._waiter(None)
        return waiter.run(ask_patiently(client, waiter, question, repr(self)))

    def set(self) -> Any:
        """Set it, which ends every wait for it."""
        client = self.client
        return client._reply(client._ask(SetFlag(self.name, True)))

    def clear(self) -> Any:
        """Make it unset again."""
        client = self.client
        return client._reply(client._ask(SetFlag(self.name, False)))

    def is_set(self) -> Any:
        """Return whether it is set."""
        client = self.client
        return client._reply(client._ask(AwaitFlag(self.name, 0.0)))


class Variable(Named):
    """One value that any task or client of a cluster can set and read.

    The scheduler keeps it, so it should be small. For large data, set a future: its result is
    then kept for as long as the variable holds it. With an asynchronous client, await the methods.

    Parameters
    ----------
    name
        Variables of the same name are one. By default it gets a new, unique name.
    client
        The client to use. The default is what ``get_client()`` returns where it is used.

    Examples
    --------
    >>> best = Variable("best")
    >>> best.set(0.25)
    >>> client.submit(lambda: Variable("best").get()).result()
    0.25
    """

    def __init__(self, name: Key | None = None, client: Client | None = None) -> None:
        super().__init__(name, client)

    def set(
        self, value: Any, timeout: Duration | None = None, asynchronous: bool | None = None
    ) -> Any:
        """Replace the value.

        Parameters
        ----------
        value
            Anything that can be pickled in 256 MiB, including futures.
        timeout
            How long to wait for the scheduler. By default there is no limit.
        asynchronous
            Pass True to get an awaitable from a blocking client.
        """
        client = self.client
        deposit, _futures = deposit_of(client, value, "A variable's value")
        answer = client._ask(SetVariable(self.name, deposit))
        return client._reply(answer, asynchronous, timeout=timeout)

    def get(self, timeout: Duration | None = None, asynchronous: bool | None = None) -> Any:
        """Return the value, and wait for one if it has none.

        Parameters
        ----------
        timeout
            How long to wait, in seconds or as text such as ``"1 minute"``. By default there is
            no limit.
        asynchronous
            Pass True to get an awaitable from a blocking client.

        Raises
        ------
        TimeoutError
            If it has not been set in time.
        """
        client, seconds = self.client, seconds_of(timeout)
        waiter = client._waiter(asynchronous)

        async def get() -> Any:
            values = await withdraw(
                client, waiter, lambda ticket: GetVariable(ticket, self.name, seconds), repr(self)
            )
            if values is None:
                raise TimeoutError(f"{self!r} was not set within {seconds:g} s.")
            return values[0]

        return waiter.run(get())

    def delete(self) -> Any:
        """Take its value away, for all who use it. Awaiting this is optional."""
        tell(client := self.client, SetVariable(self.name, None))
        return Done() if client.asynchronous else None


class Queue(Named):
    """A first-in, first-out queue between any tasks and clients of a cluster.

    The scheduler keeps its items, so they should be small. For large data, put a future: its
    result is then kept while it is in the queue. With an asynchronous client, await the methods.

    Parameters
    ----------
    name
        Queues of the same name are one. By default it gets a new, unique name.
    client
        The client to use. The default is what ``get_client()`` returns where it is used.
    maxsize
        How many items it may hold. By default there is no limit. The first to open it decides.

    Examples
    --------
    >>> found = Queue()
    >>> searches = client.map(found.put, [3, 5])
    >>> sorted(found.get(batch=2))
    [3, 5]
    """

    _opened_by: Client | None

    def __init__(
        self, name: Key | None = None, client: Client | None = None, maxsize: int = 0
    ) -> None:
        self._describe(name, client, max(0, maxsize))
        try:
            self._open()
        except NoClient:  # Then its first use opens it.
            return

    def put(
        self, value: Any, timeout: Duration | None = None, asynchronous: bool | None = None
    ) -> Any:
        """Add an item, and wait for room if the queue is full.

        Parameters
        ----------
        value
            Anything that can be pickled in 256 MiB, including futures.
        timeout
            How long to wait, in seconds or as text such as ``"1 minute"``. By default there is
            no limit.
        asynchronous
            Pass True to get an awaitable from a blocking client.

        Raises
        ------
        TimeoutError
            If there was no room in time. The item has then not been added.
        """
        client, seconds = self._open(), seconds_of(timeout)
        waiter = client._waiter(asynchronous)
        deposit, futures = deposit_of(client, value, "A queue's item")

        async def put() -> None:
            question = PutInQueue(self.name, deposit, seconds)
            if not await ask_patiently(client, waiter, question, f"room in {self!r}"):
                raise TimeoutError(f"{self!r} was still full after {seconds:g} s.")
            futures.clear()

        return waiter.run(put())

    def get(
        self,
        timeout: Duration | None = None,
        batch: bool | int = False,
        asynchronous: bool | None = None,
    ) -> Any:
        """Take the oldest item, and wait for one if the queue is empty.

        Parameters
        ----------
        timeout
            How long to wait, in seconds or as text such as ``"1 minute"``. By default there is
            no limit.
        batch
            True takes a list of all the items that are there now. A number waits for a list of
            that many.
        asynchronous
            Pass True to get an awaitable from a blocking client.

        Raises
        ------
        TimeoutError
            If there were too few in time. None has then been taken.
        """
        client, seconds = self._open(), seconds_of(timeout)
        waiter = client._waiter(asynchronous)
        count = None if batch is True else 1 if batch is False else whole_number(batch, "batch")

        async def get() -> Any:
            values = await withdraw(
                client,
                waiter,
                lambda ticket: TakeFromQueue(ticket, self.name, count, seconds),
                repr(self),
            )
            if values is None:
                raise TimeoutError(f"{self!r} still had too few items after {seconds:g} s.")
            return values[0] if batch is False else values

        return waiter.run(get())

    def qsize(self, asynchronous: bool | None = None) -> Any:
        """Return how many items it holds.

        Parameters
        ----------
        asynchronous
            Pass True to get an awaitable from a blocking client.
        """
        client = self._open()
        return client._reply(client._ask(CountQueue(self.name)), asynchronous)

    def close(self) -> Any:
        """Stop using it. Once all who have used it have done so, its items are dropped."""
        client, self._opened_by = self._opened_by, None
        if client is not None:
            tell(client, UseQueue(self.name, self.maxsize, False))
        return Done() if client is not None and client.asynchronous else None

    def __reduce__(self) -> tuple[Any, ...]:
        return _unopened, (type(self), self.name, self.maxsize)

    def _describe(self, name: Key | None, client: Client | None, maxsize: int) -> None:
        super().__init__(name, client)
        self.maxsize = whole_number(maxsize, "maxsize")
        self._opened_by = None

    def _open(self) -> Client:
        client = self.client
        if self._opened_by is not client:
            self._opened_by = client
            client._ask(UseQueue(self.name, self.maxsize, True))
        return client


def _unopened(cls: type[Queue], name: Key, maxsize: int) -> Queue:
    """A copy that only passes through a process should not need a client there."""
    queue = cls.__new__(cls)
    queue._describe(name, None, maxsize)
    return queue
