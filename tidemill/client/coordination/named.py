"""Something that clients and tasks find by its name."""

from collections.abc import Generator
from typing import Any, Self

from tidemill.client.client import Client
from tidemill.client.current import get_client
from tidemill.client.deposits import new_token
from tidemill.model.keys import Key, check_key


class Named:
    def __init__(self, name: Any, client: Client | None) -> None:
        if name is None:
            name = f"{type(self).__name__.lower()}-{new_token()}"
        self.name: Key = check_key(tuple(name) if isinstance(name, list) else name)
        self._client = client

    @property
    def client(self) -> Client:
        """The client that it was given, or else what ``get_client()`` returns here."""
        try:
            return self._client or get_client()
        except ValueError as error:
            raise NoClient(
                f"{type(self).__name__} object not properly initialized: {error}"
            ) from None

    def __await__(self) -> Generator[Any, None, Self]:
        """dask lets these be awaited, though there is nothing to wait for."""
        yield from ()
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name,)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"


class NoClient(RuntimeError, ValueError):
    """dask raises the one, and ``get_client`` the other."""
