"""The messages that users log under a topic."""

from typing import Any

import msgpack

# Every client of a user gets these without subscribing.
PRINT, WARN = "print", "warn"
_LARGEST_BYTES = 2**20


def topics_of(topic: Any) -> list[str]:
    topics = [topic] if isinstance(topic, str) else topic
    if not isinstance(topics, (list, tuple, set)) or not all(isinstance(t, str) for t in topics):
        raise TypeError(f"A topic is a string, or a list of strings, not {topic!r}.")
    return list(topics)


def pack_event(message: Any) -> bytes:
    try:
        packed: bytes = msgpack.packb(message, unicode_errors="surrogatepass")
    except (TypeError, OverflowError, ValueError) as error:
        raise TypeError(
            f"Message must be msgpack serializable. Got {type(message)} ({error}). Use only "
            "numbers, strings, bytes, lists and dicts."
        ) from None
    if len(packed) > _LARGEST_BYTES:
        raise ValueError("An event may take up to 1 MiB. Return larger values from the task.")
    return packed


def unpack_event(packed: bytes) -> Any:
    return msgpack.unpackb(
        packed, use_list=False, strict_map_key=False, unicode_errors="surrogatepass"
    )
