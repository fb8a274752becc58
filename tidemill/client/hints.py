"""Type hints that the client's public signatures share.

Clients and futures have a type parameter for their form, so that one method can be typed as a
value in the blocking form and as a coroutine in the other. Where the form is not stated, it fits
both in assignments, and selects a method's first overload. So the blocking one always comes first.
"""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict

from tidemill.config.units import Duration
from tidemill.model.keys import Key

Blocking: TypeAlias = Literal["blocking"]
Async: TypeAlias = Literal["async"]
Workers: TypeAlias = Key | Iterable[Key]

if TYPE_CHECKING:  # Defaults need Python 3.13, but every type checker knows this module.
    from typing_extensions import TypeVar

    # Given a plain Any, mypy would call overloads ambiguous, and infer Any from them.
    _Unstated: TypeAlias = Any

    T = TypeVar("T", default=Any)
    T_co = TypeVar("T_co", covariant=True, default=Any)
    Form = TypeVar("Form", covariant=True, bound=Blocking | Async, default=_Unstated)
else:
    from typing import TypeVar

    T = TypeVar("T")
    T_co = TypeVar("T_co", covariant=True)
    Form = TypeVar("Form", covariant=True)


class TaskOptions(TypedDict, total=False):
    workers: Workers | None
    resources: Mapping[str, Any] | None
    retries: int | None
    priority: float
    allow_other_workers: bool


class ScatterOptions(TypedDict, total=False):
    workers: Workers | None
    broadcast: bool
    direct: bool | None
    hash: bool
    shared: bool
    timeout: Duration | None
