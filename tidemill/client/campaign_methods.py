"""What a client can do only with a campaign."""

from collections.abc import Sequence
from typing import Any

from tidemill.client.base import ClientBase
from tidemill.client.future import Future
from tidemill.model.campaigns import states_named
from tidemill.model.keys import Key, check_key
from tidemill.protocol.connections.campaign import CountTasks, FindKeys, Selection


class CampaignMethods(ClientBase):
    def find(
        self,
        *,
        key: Key | list[Key] | None = None,
        name: str | None = None,
        state: str | Sequence[str] | None = None,
    ) -> Any:
        """Return futures for a campaign's kept tasks, whichever client submitted them.

        With no argument it finds them all. On an asynchronous client, await it.

        Parameters
        ----------
        key
            The key of a task, or a list of them.
        name
            What a task's key begins with: the ``key=`` of ``map``, the ``--name`` of
            ``tidemill submit``, or else the name of its function or program.
        state
            ``"waiting"``, ``"running"``, ``"finished"``, ``"failed"`` or ``"cancelled"``, or a list
            of these.

        Returns
        -------
        list of Future
            Those that match every argument, in the order of their submission.

        Raises
        ------
        RuntimeError
            If the cluster is not a campaign.
        ValueError
            If there is no such state.

        Examples
        --------
        >>> with Client("camp") as client:  # doctest: +SKIP
        ...     results = client.gather(client.find(name="simulate", state="finished"))
        """
        keys = [] if key is None else list(map(check_key, key if isinstance(key, list) else [key]))
        names = [] if name is None else [name]
        if key == []:
            names = [""]  # No task has it.

        answer = self._ask(FindKeys(Selection((), keys, names, states_named(state))))
        waiter, client, want = self._waiter(None), self._submitter.client, self._session.want

        async def futures() -> list[Future]:
            found = await waiter.answer(answer, "the scheduler")
            made = [Future(each, client, want(each, origin)) for each, origin in found]
            # Their outcomes come before this answer, so that each has its true status.
            await waiter.answer(self._ask(CountTasks(Selection())), "the scheduler")
            return made

        return waiter.run(futures())
