"""Stopping the work of a call that was interrupted, since its user has no future to cancel."""

import contextlib
import traceback
from collections import Counter
from collections.abc import Callable, Iterator

from tidemill.client.session.session import Session
from tidemill.client.session.states import LOCK
from tidemill.protocol.connections.questions import Abandon


@contextlib.contextmanager
def letting_go(session: Session, drop: Callable[[], None]) -> Iterator[None]:
    """End with ``drop``, which releases futures. After an interrupt, stop what only they wanted."""
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Exception):
            _abandon(session, drop, error)
        raise
    finally:
        drop()


def _abandon(session: Session, drop: Callable[[], None], error: BaseException) -> None:
    """``cancel`` would also end the user's other futures of these keys, and their dependants."""
    with LOCK:
        session.release_dropped()  # The tasks of futures that the user dropped run to their end.
        traceback.clear_frames(error.__traceback__)  # They hold futures too.
        drop()
        dropped = Counter(session.dropped.copy())
        keys = [
            state.key
            for state, count in dropped.items()
            if state.references == count and session.states.get(state.key) is state
        ]
        if keys:
            session.ask(Abandon(keys))
        session.release_dropped()
