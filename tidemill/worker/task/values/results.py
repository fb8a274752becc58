"""What becomes of a task's result: it travels, is stored, stays, or goes to the next task."""

import pickle
from collections.abc import Sequence
from typing import Any

from tidemill.protocol import pickling
from tidemill.protocol.actors import NewActor
from tidemill.protocol.failures import serialization_failure
from tidemill.protocol.messages import (
    ACTOR,
    FAILED,
    HELD,
    NOT_READY,
    PASSED,
    PRIVATE,
    STORED,
    Failure,
    Outcome,
)
from tidemill.protocol.pickling import PROTOCOL, Parts, Pieces, serialize
from tidemill.protocol.storage.blobs import blob_path, lay_out, lay_out_parts, write_blob


def keep(value: Any, limit: int, folder: str, name: str, held: dict[str, Any] | None) -> Outcome:
    """``held`` takes what cannot be pickled, unless this process is not there to stay."""
    if type(value) is NewActor and held is not None:
        held[name] = value.hosted
        return (ACTOR, name, value.handle)
    futures = pickling.carried.futures = []
    try:
        if type(value) is Parts:
            serialized = _serialize_parts(value, limit)
        else:
            whole = serialize(value, limit)
            serialized = whole if isinstance(whole, bytes) else lay_out(whole)
        if futures:
            futures[0]._outlive_run(int(name), futures)
    except BaseException as error:
        problem = f"The task's result, of type {type(value).__name__}, could not be pickled"
        failure = serialization_failure(problem, error)
        if held is None or not isinstance(error, Exception) or isinstance(error, MemoryError):
            return (FAILED, failure)
        held[name] = value
        return (HELD, name, failure, pickling.pickled_type(value))
    finally:
        pickling.carried.futures = None
    if isinstance(serialized, bytes):
        return serialized
    try:
        nbytes = write_blob(blob_path(folder, name), serialized)
    except OSError as error:
        return (FAILED, Failure("OSError", str(error)))
    if type(value) is Parts:
        return (STORED, name, nbytes, b"", len(value))
    return (STORED, name, nbytes, pickling.pickled_type(value))


def _serialize_parts(parts: Parts, limit: int) -> bytes | list[Any]:
    each = [serialize(part, limit) for part in parts]
    if Pieces not in map(type, each) and len(small := pickle.dumps(each, PROTOCOL)) <= limit:
        return small
    return lay_out_parts([Pieces([part], []) if isinstance(part, bytes) else part for part in each])


def with_previous(inputs: Sequence[Any], previous: Outcome) -> Sequence[Any]:
    """Fill in the input that is the result of the run before, if that had one."""
    given: Any
    if isinstance(previous, bytes):
        given = previous
    elif previous[0] == PASSED:
        given = previous[2]
    elif previous[0] == STORED:
        given = (previous[1], previous[2], (), (), PRIVATE)
    else:
        return NOT_READY
    return [given if each is None else each for each in inputs]
