"""What a client can ask only of a campaign's scheduler."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from tidemill.model.keys import Key
from tidemill.protocol.connections.questions import Question
from tidemill.protocol.vocabulary import Vocabulary


class Selection(NamedTuple):
    """Some of the kept tasks. Each field that is not empty narrows it."""

    words: Sequence[str] = ()  # As people type them: each a key, a name, an id or a range of ids.
    keys: Sequence[Key] = ()
    names: Sequence[str] = ()
    states: Sequence[str] = ()


# The end of its key, its command as text, its pickled arguments, and words for what it is after.
NewCommand: TypeAlias = tuple[str, str, bytes, Sequence[str]]


class ListTasks(Question[Sequence[dict[str, Any]]]):
    selection: Selection
    after: int  # The last id of the page before.
    most: int


class FindKeys(Question[Sequence[tuple[Key, bytes]]]):
    """Each comes with its origin."""

    selection: Selection


class CountTasks(Question[dict[str, int]]):
    selection: Selection


class TraceTasks(Question[Sequence[tuple[int, str, float, int, Sequence[int]]]]):
    """Those that have finished: each one's id, name, seconds, cores and dependents."""

    after: int
    most: int


class CampaignStatus(Question[dict[str, Any]]):
    pass


# These can be answered from the journal of a campaign that is not running.
Inquiry: TypeAlias = ListTasks | FindKeys | CountTasks | TraceTasks | CampaignStatus


class AwaitSaved(Question[None]):
    """Answered once everything before it is in the journal."""


class AddCommands(Question[dict[str, Any]]):
    """All or none. The answer has their ``name``, how many were ``added``, and ``first``."""

    name: str
    # If the name is in use: "rename" takes another, "extend" refuses only keys that are in use,
    # and "match" makes these its tasks, keeping those that have finished.
    if_named: str
    function: bytes
    options: tuple[Any, ...]  # As in ``Submit``.
    after: Sequence[str]
    commands: Sequence[NewCommand]


class RetryTasks(Question[int]):
    selection: Selection


class CancelTasks(Question[int]):
    selection: Selection


class AdaptPool(Question[dict[str, Any]]):
    """The answer has the pool's bounds in jobs."""

    pool: str
    options: dict[str, Any]


class AddPoolTo(Question[None]):
    pool: str
    options: dict[str, Any]


class StopCampaign(Question[None]):
    """Answered at once. It has stopped when its folder is free."""


Order: TypeAlias = AdaptPool | AddPoolTo | StopCampaign
CampaignQuestion: TypeAlias = Inquiry | AwaitSaved | AddCommands | RetryTasks | CancelTasks | Order
CAMPAIGN: Vocabulary[CampaignQuestion] = Vocabulary("A client", CampaignQuestion)
