import json
import os
from importlib.util import find_spec

import numpy as np
import pytest

from tests.geo.made_up import trace
from tests.support import ROOT, run_python
from tidemill.geo import draw_submissions, load_system, make_planner, read_graph, simulate
from tidemill.geo.learning.policy import likeliest, logits
from tidemill.geo.learning.weights import load_weights, policy_layers

DATA = ROOT.parent / "shared" / "data"
needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs torch")
needs_recipes = pytest.mark.skipif(not find_spec("wfcommons"), reason="needs wfcommons")
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="needs ../shared/data")


@needs_torch
def test_ppo_learns_what_pays_and_numpy_infers_the_same():
    from tidemill.geo.training.ppo import Learner, Step

    random = np.random.default_rng(0)
    states = np.zeros((256, policy_layers([2, 2])["trunk.1"][0]), np.float32)
    right = random.integers(2, size=len(states))
    states[:, :8] = 5 + 3 * right[:, None]
    learner = Learner([2, 2], states, 0.5, random)
    for _ in range(12):
        policy, steps = learner.policy(), []
        for state, wanted in zip(states, right, strict=True):
            a, b = (int((x + random.gumbel(size=2)).argmax()) for x in logits(policy, state))
            steps.append(Step(state, a, b, float(a == wanted) + float(b == 1), True))
        learner.update(steps)
    for wanted in (0, 1):
        state = states[right == wanted][0]
        (centre, sure), (server, _) = map(likeliest, logits(learner.policy(), state))
        assert (centre, server) == (wanted, 1) and sure > 0.7
        assert learner.forward(state[None])[0].exp().max().item() == pytest.approx(sure, rel=1e-4)


@needs_torch
def test_advantages_stop_at_the_end_of_a_workflow():
    from tidemill.geo.training.ppo import Step, advantages

    steps = [Step(None, 0, 0, reward, last) for reward, last in [(1, 0), (2, 1), (9, 1)]]
    assert advantages(steps, [0, 1, 0], 0.5) == pytest.approx([1.5 + 0.5 * 0.95, 1, 9])


@needs_torch
def test_trained_weights_serve_a_system_of_ones_own(tmp_path):
    (tmp_path / "fan.json").write_text(trace(width=12))
    (tmp_path / "s.yaml").write_text(
        "server-types: {a: {speed: 1, power: 40, vms: 9}, b: {speed: 3, power: 200, vms: 9}}\n"
        "data-centres: {x: {servers: [a, b, b], prices: [0.1, -0.1]}, y: {servers: b, prices: 1}}"
    )
    inputs = ("--workflow", "fan.json", "--system", "s.yaml")
    trained = run_python("-m", "tidemill", "geo", "train", "--updates", 1, *inputs, cwd=tmp_path)
    assert trained.returncode == 0, trained.stderr
    for line in trained.stderr.splitlines()[1:3]:
        *_, before, _, after = line.split()
        assert line.startswith("Embedding") and float(after) < float(before)
    assert load_weights(tmp_path / "weights.npz").about["servers"] == [3, 1]
    options = ("--quick", "--json", "--planner", "ecmws", "--weights", "weights.npz", *inputs)
    done = run_python("-m", "tidemill", "geo", "compare", *options, cwd=tmp_path)
    assert json.loads(done.stdout)["ecmws"]["runs"] == 2


@needs_recipes
def test_a_recipe_gives_the_same_graph_in_any_process(tmp_path):
    program = """
from tidemill.geo import generate_graph
for recipe, seed in [("montage", 1), ("epigenomics", 1), ("genome", 1), ("genome", 2)] * 2:
    graph = generate_graph(recipe, 100, seed)
    print(len(graph), hash((graph.work, graph.edges, graph.external)))
"""
    outputs = []
    for name in "12":
        environment = os.environ | {"PYTHONHASHSEED": name, "XDG_CACHE_HOME": str(tmp_path / name)}
        done = run_python("-c", program, env=environment)
        assert done.returncode == 0, done.stderr
        outputs.append(done.stdout.splitlines())
    assert outputs[0] == outputs[1] == outputs[0][:4] * 2
    assert len(set(outputs[0])) == 4
    assert all(90 <= int(line.split()[0]) <= 100 for line in outputs[0])


@needs_data
@pytest.mark.parametrize("month", ["jan", "jul"])
def test_ours_is_cheapest_on_recorded_workflows_and_real_prices(month):
    system = load_system(prices=DATA / "prices" / f"day_ahead_2024_{month}.csv")
    graphs = [read_graph(path) for path in sorted((DATA / "workflows").glob("*.json"))]
    submissions = draw_submissions(system, graphs * 2, 0.4, seed=3)
    ours, *others = (
        simulate(system, submissions, make_planner(name, system))
        for name in ("tidemill", "dews", "ecwsd", "ecmws")
    )
    assert all(ours.cost < each.cost and ours.violations <= each.violations for each in others)
