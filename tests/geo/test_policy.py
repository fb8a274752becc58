import numpy as np
import pytest

from tests.geo.made_up import random_graph, system_of
from tidemill.geo import Draft, Problem, draw_submissions, load_system, make_planner
from tidemill.geo.learning import features
from tidemill.geo.learning.policy import Observer, embed
from tidemill.geo.learning.weights import SHIPPED, load_weights, save_weights, shipped_weights


def test_the_shipped_weights_say_how_they_were_made(tmp_path):
    weights = shipped_weights()
    assert weights.about["command"].startswith(f"tidemill geo train --seed {weights.about['seed']}")
    save_weights(weights, tmp_path / "copy")
    copy = load_weights(tmp_path / "copy")
    assert all((copy.arrays[name] == array).all() for name, array in weights.arrays.items())


def test_the_state_holds_the_embedding_of_the_servers_as_they_are():
    system, arrays = load_system(), shipped_weights().arrays
    (submission,) = draw_submissions(system, [random_graph(0)], 0.5, 0)
    problem, observer = Problem(system, submission), Observer(system, arrays, [0] * 7)
    draft = Draft(problem, submission.release + np.random.default_rng(0).uniform(-99, 999, 192))
    observer.begin(problem, [submission.deadline] * 12)
    draft.consider(0)
    rows = features.server_features(system, draft.free, draft.ready)
    expected = embed(arrays, "servers", rows, features.server_links(system))
    assert observer.state(draft, 0)[21:789] == pytest.approx(expected.ravel(), abs=1e-4)


def test_weights_for_another_system_are_refused():
    with pytest.raises(ValueError, match="Train some for this system"):
        make_planner("ecmws", system_of(0.1), weights=SHIPPED)


def test_a_file_that_is_not_weights_is_refused(tmp_path):
    (tmp_path / "cut.npz").write_bytes(SHIPPED.read_bytes()[:9999])
    np.savez(tmp_path / "pickled.npz", about=np.array({"format": 1}))
    np.savez(tmp_path / "newer.npz", about=np.array('{"format": 2}'))
    causes = {"cut": "not a zip", "pickled": "allow_pickle", "newer": "format 2", "no": "No such"}
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=rf"{name}\.npz: no usable weights \(.*{cause}"):
            load_weights(tmp_path / f"{name}.npz")
