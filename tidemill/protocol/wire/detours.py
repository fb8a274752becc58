"""Stores that this process reaches at another address than their own, such as a tunnel's."""

from collections.abc import Awaitable, Callable

# Each is given a store's address, and returns the one to connect to, or nothing.
guides: list[Callable[[str], Awaitable[str]]] = []


async def way_to(address: str) -> str:
    for guide in guides.copy():
        if detour := await guide(address):
            return detour
    return address
