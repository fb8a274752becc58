"""The slotted simulation: release workflows to a planner, and bill what it plans."""

import itertools
import operator
import time
from collections.abc import Sequence

import numpy as np

from tidemill.geo.checker import check, check_plans
from tidemill.geo.plans import TOLERANCE, Outcome, Plan, Planner
from tidemill.geo.submissions import Submission
from tidemill.geo.system import System, power_share
from tidemill.geo.tariff import Tariff

_release = operator.attrgetter("release")


def simulate(system: System, submissions: Sequence[Submission], planner: Planner) -> Outcome:
    """Release workflows to a planner as they arrive, and bill what it plans.

    Parameters
    ----------
    system
        The data centres, from ``load_system``.
    submissions
        The workflows, such as those from ``draw_submissions``.
    planner
        One from ``make_planner``, or your own. Use a new one for each simulation.

    Returns
    -------
    Outcome
        It has the bill as ``cost``, the number of late workflows as ``violations``, the planner's
        CPU time as ``seconds``, and every plan with the time of its making as ``history``.

    Raises
    ------
    InvalidSchedule
        If ``check`` does not accept the plans.

    Examples
    --------
    >>> import json, pathlib
    >>> from tidemill import geo
    >>> tasks = [{"id": "a", "parents": []}, {"id": "b", "parents": ["a"]}]
    >>> times = [{"id": task["id"], "runtimeInSeconds": 2000} for task in tasks]
    >>> workflow = {"specification": {"tasks": tasks}, "execution": {"tasks": times}}
    >>> path = pathlib.Path("pair.json")
    >>> _ = path.write_text(json.dumps({"schemaVersion": "1.5", "workflow": workflow}))
    >>> system = geo.load_system()
    >>> day = geo.draw_submissions(system, [geo.read_graph(path)] * 20, rho=0.5, seed=0)
    >>> outcome = geo.simulate(system, day, geo.make_planner("tidemill", system))
    >>> outcome.violations, outcome.cost >= geo.lower_bound(system, day)
    (0, True)
    """
    history: list[tuple[float, Plan]] = []
    seconds = 0.0
    # Slots in which nothing arrives are skipped, since they bring no news.
    for now, batch in itertools.groupby(sorted(submissions, key=_release), _release):
        began = time.process_time()
        history += [(now, _snapshot(plan)) for plan in planner.plan(list(batch), now)]
        seconds += time.process_time() - began
    check_plans(system, [plan for _, plan in history])
    cost, violations = 0.0, 0
    for plan in {plan.submission: plan for _, plan in history}.values():
        bill, finish = _carry_out(system, plan)
        cost += bill
        violations += finish > plan.submission.deadline + TOLERANCE
    outcome = Outcome(history, cost, violations, seconds)
    check(system, submissions, outcome)
    return outcome


def _snapshot(plan: Plan) -> Plan:
    """A planner must not rewrite the past by changing lists that it has handed over."""
    frequencies = None if plan.frequencies is None else tuple(plan.frequencies)
    return Plan(plan.submission, tuple(plan.vms), tuple(plan.starts), frequencies)


def _carry_out(system: System, plan: Plan) -> tuple[float, float]:
    """The workflow's cost, and its last finish."""
    graph = plan.submission.graph
    vms, starts = np.array(plan.vms, np.intp), np.array(plan.starts, float)
    frequencies = np.array(1.0 if plan.frequencies is None else plan.frequencies)
    finishes = starts + np.array(graph.work) / (system.speed[vms] * frequencies)
    file_servers = np.array(plan.submission.file_servers, np.intp)
    for (tasks, sources, sizes), servers in (
        (graph.edge_table, system.server_of[vms]),
        (graph.external_table, file_servers),
    ):
        np.add.at(finishes, tasks, sizes * system.seconds_per_byte[servers[sources], vms[tasks]])
    costs = Tariff(system, starts.min(), finishes.max()).costs(starts, finishes, vms)
    return float((costs * power_share(frequencies)).sum()), float(finishes.max())
