"""How a notebook shows a client and a future."""

import contextlib
from typing import Any

from tidemill.client.interface import ClientInterface
from tidemill.client.session.states import IS_CANCELLED, IS_ERROR, IS_FINISHED, LOCK, FutureState
from tidemill.cluster.base import Cluster
from tidemill.cluster.views import capacity, capacity_of
from tidemill.config.units import format_size
from tidemill.dashboard.cards import card
from tidemill.protocol.connections.questions import SchedulerInfo
from tidemill.protocol.messages import STORED, Failure

_ASK_SECONDS = 1.0
_LONGEST_MESSAGE = 1000


def client_html(client: ClientInterface, status: str, cluster: Cluster | None) -> str:
    session = client._session
    if status != "running":
        return card("Client", "", status, {}, [session.ended and f"Closed: {session.ended}."])
    facts = {"Cluster": f"{type(cluster).__name__} {cluster.name}"} if cluster else {}
    if cluster is not None and cluster._own_scheduler is not None:
        facts |= capacity_of(cluster._own_scheduler)
    elif not client.asynchronous:
        with contextlib.suppress(OSError):  # A view must not hang on a scheduler that is busy.
            info = client._reply(client._ask(SchedulerInfo()), timeout=_ASK_SECONDS)
            facts |= capacity(
                [(w["nthreads"], w["memory_limit"]) for w in info["workers"].values()]
            )
    facts["Futures"] = f"{len(session.states):,}"
    identity = session.identity
    return card("Client", identity["address"], status, facts, link=identity["dashboard_link"])


def future_html(state: FutureState, kind: type | None) -> str:
    outcome: Any
    with LOCK:
        status, outcome = state.status, state.outcome
    facts, note = {}, ""
    if status is IS_FINISHED:
        if kind:
            facts["Type"] = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
        if isinstance(outcome, bytes) or outcome[0] == STORED:
            facts["Size"] = format_size(len(outcome) if isinstance(outcome, bytes) else outcome[2])
    elif status is IS_ERROR:
        failure = Failure(*outcome[1])
        note = f"{failure.error}: {failure.message}".removeprefix("raised: ")
    elif status is IS_CANCELLED:
        note = f"Cancelled: {outcome[1]}."
    return card("Future", str(state.key), status, facts, [note[:_LONGEST_MESSAGE]])
