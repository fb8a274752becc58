"""The values that messages carry. The messages themselves are in ``connections``."""

from collections.abc import Sequence
from typing import Any, Final, NamedTuple, TypeAlias

from tidemill.model.keys import Key

# One task of a submission: its key, its pickled arguments, and the keys of its inputs.
Call: TypeAlias = tuple[Key, bytes, Sequence[Key]]
# Where output comes from: 1 for stdout, 2 for stderr, or a logger's name and a level.
Origin: TypeAlias = int | tuple[str, int]

# How a task ended: the pickled value itself if that is small, else a tuple with one of these tags.
Outcome: TypeAlias = bytes | tuple[Any, ...]
STORED: Final = 0  # (STORED, blob name, bytes, pickled type), and the number of parts if it has any
FAILED: Final = 1  # (FAILED, Failure)
CANCELLED: Final = 2  # (CANCELLED, reason); to clients only
PENDING: Final = 3  # (PENDING,): it will be computed again; to clients only
MISSING: Final = 4  # (MISSING, blob name, addresses tried, detail); from workers only
HELD: Final = 5  # (HELD, name, Failure, pickled type): it cannot be pickled, so its worker has it
PASSED: Final = 6  # (PASSED, bytes): the next run took it, as it was; from workers only
ACTOR: Final = 7  # (ACTOR, name, pickled handle): its worker has a new actor; from workers only
RESCHEDULED: Final = 8  # (RESCHEDULED,): it has asked to start again; from workers only
ATTEMPTED: Final = 9  # (ATTEMPTED, Attempt, outcome): a run of a kept task; from workers only
# For a task that was sent ahead of an input which did not come to be.
NOT_READY: Final = (MISSING, "", (), "")

# Each of a campaign's schedulers counts its runs, epochs and functions from a multiple of this.
GENERATION: Final = 2**40

# The largest value that travels inside messages. Anything larger is a blob in a store.
INLINE_LIMIT: Final = 32 * 1024

# For each input of a task, which parts of it the task reads. None is the whole, and no parts is
# for an input that it only has to wait for.
PartsRead: TypeAlias = Sequence[Sequence[int] | None]

# Whether the tasks of a worker share one object for a value.
PRIVATE: Final = 0  # Never.
ORDINARY: Final = 1  # If the worker shares its inputs, or if no task could tell.
SHARED: Final = 2


class Failure(NamedTuple):
    """Why a task failed, in a form that the scheduler can pass on without unpickling.

    Journals hold these, by position, so only add fields.
    """

    error: str  # "raised", or the name of one of Tidemill's own errors
    message: str
    pickled: bytes = b""
    details: tuple[Any, ...] = ()
    traceback: str = ""
    place: str = ""  # The last line of the user's own code that it passed through.
    gist: str = ""  # For a command: how it ended, without what differs from run to run.
    origin: Key | None = None  # The task that failed first. Those that need it share its failure.


class Attempt(NamedTuple):
    """What a worker knows of one run of a kept task. Receipts hold these, so only add fields."""

    task: int  # Its number in the journal.
    number: int
    started: float  # Unix times.
    ended: float | None = None
    exit_status: int | None = None
    peak_memory: int | None = None
    stdout: str | None = None  # Its logs. A relative path is in the campaign's folder.
    stderr: str | None = None


class Package(NamedTuple):
    """An installed package that a task can reach."""

    release: str  # Its name and version, and a hash of its files.
    installed: float  # When.


class Lineage(NamedTuple):
    """What a task stands for, as far as its key does not tell."""

    origin: bytes = b""  # For a key that the user chose: the fingerprint of its call or value.
    # None if neither its result nor what is made from that can be known to hold in another run.
    packages: tuple[Package, ...] | frozenset[Package] | None = None


UNKNOWN: Final = Lineage()


class Source(NamedTuple):
    """A store that holds a blob."""

    address: str
    host: str
    folder: str


class Wanted(NamedTuple):
    """A blob that a task lacks, or some of its parts."""

    name: str
    sources: Sequence[Source]
    parts: Sequence[int] | None


class FetchProblem(NamedTuple):
    """Why a blob did not reach a node."""

    name: str
    is_own_fault: bool  # The node's own, rather than that of the blob's sources.
    detail: str


class Fetched(NamedTuple):
    problem: FetchProblem | None = None
    # For each part that came without its blob: their name and number, its parcel, and its offset.
    places: Sequence[tuple[str, int, str, int]] = ()


class WorkerInfo(NamedTuple):
    address: str
    node: str
    name: Any
    nthreads: int
    memory_limit: int
    offer: dict[str, float]
    resources: dict[str, float]
    pid: int
    pooled: dict[str, tuple[float, float]]  # See ``WorkerShape.pooled``.
    devices: tuple[str, ...] = ()  # Its CUDA_VISIBLE_DEVICES.
    hash_seed: str = ""  # Equal for workers that hash strings alike.
    shares_inputs: bool = False
    store_budget: int = 0  # The bytes that it allows its node's store in memory. Zero for any.


class Share(NamedTuple):
    """A task's part of one node."""

    host: str
    ranks: int
    of_cores: float  # How many the node has.
    cores: Sequence[int]  # Counted from zero within the node.
    devices: Sequence[Sequence[str]]  # For each rank.


class Grant(NamedTuple):
    """What a task that has declared resources is given."""

    cores: int  # For each rank.
    ranks: int  # Zero unless it is an MPI task.
    walltime: float  # Zero for no limit.
    shares: Sequence[Share]  # The first is on the node of its worker.
