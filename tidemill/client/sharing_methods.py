"""The client's methods for leaving things with the scheduler: datasets, metadata and events."""

from __future__ import annotations

import pickle
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

from tidemill.client.base import ClientBase
from tidemill.client.deposits import deposit_of, withdraw
from tidemill.cluster.options.keywords import UNSET
from tidemill.model.keys import Key, check_key
from tidemill.protocol.connections.coordination import (
    GetDatasets,
    GetEvents,
    GetMetadata,
    ListDatasets,
    LogEvent,
    Publish,
    SetMetadata,
    Subscribe,
    Unpublish,
)
from tidemill.protocol.events import pack_event, topics_of, unpack_event
from tidemill.runtime.service import Done


class SharingMethods(ClientBase):
    @property
    def datasets(self) -> MutableMapping[Key, Any]:
        """The published datasets as a dict, which you can read, assign to and delete from."""
        return _Datasets(self)

    def publish_dataset(
        self, *args: Any, name: Key | None = None, override: bool = False, **kwargs: Any
    ) -> Any:
        """Give names to futures or persisted collections, so that other clients can get them.

        Their results stay in the cluster until they are unpublished, even if this client closes.

        Parameters
        ----------
        *args
            What to publish under ``name``, or without that, one dict of datasets by name.
        name
            The name for ``args``.
        override
            Whether to replace a dataset that has the name. By default that is a ``KeyError``.
        **kwargs
            More datasets, by name.

        Examples
        --------
        >>> client.publish_dataset(squares=client.map(pow, [2, 3], [2, 2]))
        >>> with Client(client.cluster) as other:
        ...     other.gather(other.get_dataset("squares"))
        [4, 9]
        """
        named: dict[Any, Any] = dict(kwargs)
        if name is not None and args:
            named[name] = args[0] if len(args) == 1 else args
        elif name is not None:
            raise ValueError(
                "If name is provided, give the data too: publish_dataset(df, name=...)."
            )
        elif len(args) == 1 and isinstance(args[0], Mapping):
            named.update(args[0])
        elif args:
            raise ValueError("If name is omitted, the one positional argument must be a dict.")
        packed = [deposit_of(self, value, f"The dataset {key!r}") for key, value in named.items()]
        question = Publish([*map(check_key, named)], [deposit for deposit, _ in packed], override)
        return self._reply(self._ask(question))

    def unpublish_dataset(self, name: Key | list[Key], asynchronous: bool | None = None) -> Any:
        """Remove published datasets, which frees the results that nothing else needs.

        Parameters
        ----------
        name
            A name, or a list of names. One that is not published is ignored.
        asynchronous
            Pass True to get an awaitable from a blocking client.
        """
        return self._reply(self._ask(Unpublish(_listed(name))), asynchronous)

    def list_datasets(self, asynchronous: bool | None = None) -> Any:
        """Return the names of the published datasets, as a tuple.

        Parameters
        ----------
        asynchronous
            Pass True to get an awaitable from a blocking client.
        """
        return self._reply(self._ask(ListDatasets()), asynchronous, tuple)

    def get_dataset(
        self, name: Key | list[Key], default: Any = UNSET, asynchronous: bool | None = None
    ) -> Any:
        """Return a published dataset, with futures that belong to this client.

        Parameters
        ----------
        name
            Its name, or a list of names to get a list.
        default
            What to return for a name that is not published. Without it, that is a ``KeyError``.
        asynchronous
            Pass True to get an awaitable from a blocking client.
        """
        names, waiter = _listed(name), self._waiter(asynchronous)

        async def get() -> Any:
            values = await withdraw(
                self, waiter, lambda t: GetDatasets(t, names), "datasets", default
            )
            assert values is not None
            for each, value in zip(names, values, strict=True):
                if value is UNSET:
                    raise KeyError(f"Dataset '{each!s}' not found")
            return values if isinstance(name, list) else values[0]

        return waiter.run(get())

    def set_metadata(self, key: Key | list[Key], value: Any) -> Any:
        """Leave a small note with the scheduler, for any client to read.

        Parameters
        ----------
        key
            Its name, or a list of names that leads into nested dicts, which are made as needed. A
            note under a task's key is removed when that task is.
        value
            Anything small that can be pickled.

        Examples
        --------
        >>> client.set_metadata(["run", "seed"], 7)
        >>> client.get_metadata("run")
        {'seed': 7}
        """
        if not (path := _listed(key)):
            raise ValueError("set_metadata needs at least one key.")
        return self._reply(self._ask(SetMetadata(path, self._tree_of(value))))

    def get_metadata(self, keys: Key | list[Key], default: Any = UNSET) -> Any:
        """Return a note that ``set_metadata`` has left.

        Parameters
        ----------
        keys
            Its name, or a list or tuple of names that leads into nested dicts.
        default
            What to return if there is none. Without it, that is a ``KeyError``.
        """

        def value_of(tree: Any) -> Any:
            if isinstance(tree, dict):
                return {key: value_of(each) for key, each in tree.items()}
            if tree is None and default is UNSET:
                raise KeyError(keys)
            return default if tree is None else pickle.loads(tree)

        path = _listed(list(keys) if isinstance(keys, tuple) else keys)
        return self._reply(self._ask(GetMetadata(path)), None, value_of)

    def log_event(self, topic: str | Sequence[str], msg: Any) -> Any:
        """Log a message under a topic. In a task, ``get_worker().log_event`` does the same.

        The scheduler keeps the last 1,000 events of each topic.

        Parameters
        ----------
        topic
            A name, or a list of names.
        msg
            Up to 1 MiB of numbers, strings, bytes, lists and dicts. Lists come back as tuples.

        Examples
        --------
        >>> client.log_event("losses", {"epoch": 1, "loss": 0.5})
        >>> [message for time, message in client.get_events("losses")]
        [{'epoch': 1, 'loss': 0.5}]
        """
        return self._reply(self._ask(LogEvent(topics_of(topic), pack_event(msg))))

    def get_events(self, topic: str | None = None) -> Any:
        """Return a topic's events, oldest first, as pairs of a time and a message.

        Parameters
        ----------
        topic
            Its name. By default you get a dict with every topic's events.
        """

        def unpack(logs: dict[str, Any]) -> Any:
            events = {
                name: tuple((time, unpack_event(packed)) for time, packed in log)
                for name, log in logs.items()
            }
            return events if topic is None else events.get(topic, ())

        return self._reply(self._ask(GetEvents(topic)), None, unpack)

    def subscribe_topic(self, topic: str, handler: Callable[[tuple[float, Any]], Any]) -> Any:
        """Have a function called for each event of a topic from now on.

        Parameters
        ----------
        topic
            Its name. A topic has one handler in each client, so this replaces an earlier one.
        handler
            A function that takes a pair of the time and the message. It runs on the client's
            event loop, so it must not block. It may be ``async def``.
        """
        self._session.subscriptions.handlers[topics_of(topic)[0]] = handler
        return self._subscribe(topic, True)

    def unsubscribe_topic(self, topic: str) -> Any:
        """Stop calling a topic's handler.

        Parameters
        ----------
        topic
            Its name. If it has no handler, that is a ``ValueError``.
        """
        if self._session.subscriptions.handlers.pop(topic, None) is None:
            raise ValueError(f"No event handler known for topic {topic}.")
        return self._subscribe(topic, False)

    def _subscribe(self, topic: str, is_wanted: bool) -> Any:
        answer = self._ask(Subscribe(topic, is_wanted))
        return Done() if self.asynchronous else self._reply(answer)

    def _tree_of(self, value: Any) -> Any:
        if type(value) is dict and all(type(key) in (str, int) for key in value):
            return {check_key(key): self._tree_of(each) for key, each in value.items()}
        return deposit_of(self, value, "The metadata")[0].pickled


class _Datasets(MutableMapping[Key, Any]):
    def __init__(self, client: SharingMethods) -> None:
        self._client = client

    def __getitem__(self, name: Key) -> Any:
        return self._client.get_dataset(name)

    def __setitem__(self, name: Key, value: Any) -> None:
        self._blocking("await client.publish_dataset(name=value)").publish_dataset(value, name=name)

    def __delitem__(self, name: Key) -> None:
        self._blocking("await client.unpublish_dataset(name)").unpublish_dataset(name)

    def __iter__(self) -> Iterator[Key]:
        names: tuple[Key, ...] = self._blocking("async for").list_datasets()
        return iter(names)

    def __len__(self) -> int:
        return len(self._blocking("len(await client.list_datasets())").list_datasets())

    def __aiter__(self) -> AsyncIterator[Key]:
        if not self._client.asynchronous:
            raise TypeError("This client is synchronous. Use 'for', not 'async for'.")
        return self._names()

    async def _names(self) -> AsyncIterator[Key]:
        for name in await self._client.list_datasets():
            yield name

    def _blocking(self, instead: str) -> SharingMethods:
        if self._client.asynchronous:
            raise TypeError(f"This client is asynchronous. Use '{instead}' instead.")
        return self._client


def _listed(names: Key | list[Key]) -> list[Key]:
    return list(map(check_key, names if isinstance(names, list) else [names]))
