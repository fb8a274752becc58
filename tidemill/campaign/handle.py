"""``Campaign``: starting, steering and stopping one from Python."""

import contextlib
import logging
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from tidemill.campaign.folder import Folder, NotRunning
from tidemill.campaign.line import line_to
from tidemill.campaign.settings import MAIN_POOL, CampaignSettings, as_plain
from tidemill.campaign.starting import launch
from tidemill.model import campaigns
from tidemill.model.files import is_url
from tidemill.protocol.connections import campaign as asks
from tidemill.protocol.connections.campaign import Selection
from tidemill.protocol.connections.questions import Question

logger = logging.getLogger("tidemill.cluster")
T = TypeVar("T")

_CONNECT_SECONDS = 60.0
_LOOK_SECONDS = 0.02
_PAGE = 5000
_ONLY_WHILE_RUNNING: dict[str, Any] = {
    **dict.fromkeys(("pid", "host", "address", "dashboard_link", "seconds_left", "cost")),
    "verdict": None,
    "jobs": [],
    "workers": [],
}


class Campaign(os.PathLike[str]):
    """A cluster that runs by itself, apart from any program, and keeps its state in one folder.

    Its work goes on when you log out, and after its scheduler has been killed and started again.
    Give it, or just its folder, to ``Client``. Making this object starts nothing. Its methods
    block, in asynchronous code too. See "Campaigns" in the reference.

    Parameters
    ----------
    folder
        Where it keeps everything. On a batch system, the nodes must share this folder.

    Examples
    --------
    >>> campaign = Campaign("camp").start(cores=1)
    >>> with Client(campaign) as client:
    ...     _ = client.map(pow, [2, 3], [2, 2], key="square")
    >>> with Client("camp") as client:
    ...     client.gather(client.find(name="square"))
    [4, 9]
    >>> campaign.stop()
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder, self._timeout = Folder(folder), _CONNECT_SECONDS

    @property
    def folder(self) -> Path:
        """Its folder, as an absolute path."""
        return self._folder.path

    def start(self, cluster: str | None = None, **options: Any) -> Self:
        """Start it, or start it again, and return once it takes work.

        It remembers its options, so none is needed the next time. If it is running already, and
        the options are those that it has, nothing happens.

        Parameters
        ----------
        cluster
            Where its jobs run: ``"slurm"``, ``"pbs"``, ``"lsf"``, ``"sge"``, ``"htcondor"`` or
            ``"flux"``. The default, ``"local"``, is one job with all of this machine's cores.
        **options
            The options of that system's cluster, such as ``cores``, ``memory`` and ``queue`` for
            ``SlurmCluster``, and of its ``adapt``, such as ``maximum_jobs``. None removes one.

        Returns
        -------
        Campaign
            Itself.

        Raises
        ------
        ValueError
            If an option is not valid, the folder holds other files, or the campaign is running
            with other options.
        OSError
            If the folder cannot be written, or is another user's.
        """
        for remark in self._start(cluster, options)[1]:
            logger.warning("%s", remark)
        return self

    def adapt(self, *, pool: str = MAIN_POOL, **options: Any) -> None:
        """Change the bounds, from now on and for later starts.

        Parameters
        ----------
        pool
            The name of a pool that was added. By default the main one is changed.
        **options
            As for ``Cluster.adapt``, such as ``maximum_jobs``. What you leave out stays as it is.

        Raises
        ------
        ValueError
            If an option is not valid.
        ConnectionError
            If it is not running.
        """
        self._ask(asks.AdaptPool(pool, as_plain(options)))

    def add_pool(self, name: str, **options: Any) -> None:
        """Add a pool of jobs of another kind, from now on and for later starts.

        Parameters
        ----------
        name, **options
            As for ``BatchCluster.add_pool``. Adding the very same pool again does nothing.

        Raises
        ------
        ValueError
            If an option is not valid, or a pool of that name has other options.
        ConnectionError
            If it is not running.
        """
        self._ask(asks.AddPoolTo(name, as_plain(options)))

    def status(self) -> dict[str, Any]:
        """Return what ``tidemill status --json`` prints, whether or not it is running."""
        status = self._inquire(asks.CampaignStatus())
        was_stopped, jobs = status.pop("was_stopped"), status.pop("unended_jobs")
        if "state" not in status:
            why = "It has been stopped." if was_stopped else "Its scheduler has died."
            why += " Its jobs may have done more since." * bool(jobs and not was_stopped)
            why += f" {self._folder.how_to_start}"
            status |= {"state": "stopped" if was_stopped else "dead", "explanation": why}
        return {"folder": str(self.folder), **_ONLY_WHILE_RUNNING, **_with_lists(status)}

    def tasks(
        self, *tasks: str | int, state: str | Sequence[str] | None = None
    ) -> list[dict[str, Any]]:
        """Return what ``tidemill tasks --json`` prints, whether or not it is running.

        Parameters
        ----------
        *tasks
            The ids, keys or names of the tasks to list. By default all are.
        state
            Only tasks in this state, or in these, as for ``Client.find``.

        Raises
        ------
        ValueError
            If there is no such task or state.
        """
        return list(
            self._tasks(Selection(list(map(str, tasks)), states=campaigns.states_named(state)))
        )

    def stop(self) -> None:
        """End its jobs and its scheduler. Unfinished tasks stay, for when it is started again.

        Running commands are signalled first, as at the end of a job. If its scheduler has died,
        this still cancels the jobs that were left.
        """
        folder = self._folder
        while (state := self.status()["state"]) != "stopped":
            if state == "dead":
                launch(folder, None, {}, only_to_stop=True)
            with contextlib.suppress(NotRunning):
                self._ask(asks.StopCampaign())
            last = folder.last_scheduler()
            while folder.is_in_use() and folder.last_scheduler() in (last, {}):
                time.sleep(_LOOK_SECONDS)
            if state == "dead":
                return

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"Campaign({str(self.folder)!r})"

    def _start(self, cluster: str | None, options: dict[str, Any]) -> tuple[bool, list[str]]:
        """Whether this call has started it, and what the user should be told."""
        folder, options = self._folder, as_plain(options)
        folder.check_owner()
        deadline = time.monotonic() + self._timeout
        while folder.is_in_use() or (remarks := launch(folder, cluster, options)) is None:
            with contextlib.suppress(NotRunning, FileNotFoundError):
                if self._ask(asks.CampaignStatus())["state"] == "running":
                    self._check_same(cluster, options)
                    return False, []
            if time.monotonic() > deadline:
                raise folder.absence()
            time.sleep(_LOOK_SECONDS)
        return True, remarks

    def _check_same(self, cluster: str | None, options: dict[str, Any]) -> None:
        settings = CampaignSettings.read(self.folder)
        if settings.updated(cluster, options) != settings:
            raise ValueError(
                f"The campaign in {self.folder} is running with other options. Use "
                "'tidemill adapt' to change its bounds. To change anything else, stop it first."
            )

    def _ask(self, question: Question[T]) -> T:
        with line_to(self._folder, self._timeout) as line:
            return line.ask(question)

    def _inquire(self, question: Question[T]) -> T:
        """Of the journal, if there is no scheduler or it goes away meanwhile."""
        with contextlib.suppress(NotRunning), line_to(self._folder, self._timeout, True) as line:
            return line.ask(question)
        with line_to(self._folder, self._timeout, True) as line:
            return line.ask(question)

    def _tasks(self, selection: Selection) -> Iterator[dict[str, Any]]:
        """Each page is asked for anew, since a reader of the journal keeps a scheduler out."""
        last, page = 0, _PAGE
        while page == _PAGE:
            tasks = self._inquire(asks.ListTasks(selection, last, _PAGE))
            for task in tasks:
                last, task["attempts"] = task["id"], list(task["attempts"])
                for attempt in task["attempts"]:
                    for index, stream in enumerate(("stdout", "stderr")):
                        attempt[stream] = self._log_of(last, attempt, index, attempt[stream])
                yield task
            page = len(tasks)

    def _log_of(
        self, task: int, attempt: dict[str, Any], stream: int, place: str | None
    ) -> str | None:
        number = attempt["attempt"]
        if place is None and attempt["state"] not in (campaigns.FINISHED, campaigns.FAILED):
            usual = self.folder / campaigns.log_name(
                task, number, stream
            )  # Its worker has not said.
            return str(usual) if usual.exists() else None
        if place is None or is_url(place):
            return place
        if not os.path.isabs(place):
            return str(self.folder / place)
        return earlier if os.path.exists(earlier := campaigns.earlier_log(place, number)) else place

    def _counts(self, selection: Selection) -> dict[str, int]:
        return self._inquire(asks.CountTasks(selection))


def _with_lists(status: dict[str, Any]) -> dict[str, Any]:
    """They arrive as tuples."""
    return {name: list(each) if isinstance(each, tuple) else each for name, each in status.items()}
