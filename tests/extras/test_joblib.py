import asyncio
import multiprocessing
import os

import numpy as np
import pandas as pd
import pytest
from joblib import Parallel, delayed, effective_n_jobs, parallel_config

from tests.library_work import grid_search
from tests.support import run_python, wait_until
from tests.tasks import divide, held, inc, note, notes
from tidemill import Client, LocalCluster, Unschedulable


def on_cluster(calls, **options):
    return Parallel(backend="tidemill", **options)(calls)


def test_scikit_learn_scales_a_cluster_from_zero_and_back():
    with LocalCluster(n_workers=0, dashboard_address=None) as cluster, Client(cluster):
        adaptive = cluster.adapt(maximum=2)
        with parallel_config("tidemill"):
            assert effective_n_jobs(-1) == 2
            assert grid_search(-1) == grid_search(1)
        assert max(entry.get("n", 0) for _, entry in adaptive.log) == 2
        wait_until(lambda: not cluster.scheduler.workers)


def test_the_cluster_sees_the_work_ahead_unless_n_jobs_or_pre_dispatch_limits_it(client, gate):
    for options, expected in [({}, 100), ({"n_jobs": 3}, 6), ({"pre_dispatch": 4}, 4)]:
        calls = (delayed(held)(gate, index) for index in range(100))
        seen = []

        def watched(calls=calls, seen=seen):
            for call in calls:
                seen.append(call)
                yield call

        with pytest.raises(multiprocessing.TimeoutError):
            on_cluster(watched(), timeout=0.05, **options)
        assert len(seen) == expected
        wait_until(lambda: not client.cluster.scheduler.tasks)


def test_results_keep_their_order_also_when_one_loop_feeds_another(client):
    with parallel_config("tidemill"):
        first = Parallel(return_as="generator")(delayed(inc)(x) for x in range(5000))
        assert Parallel()(delayed(inc)(x) for x in first) == list(range(2, 5002))
        with Parallel(n_jobs=5) as reused:
            with pytest.raises(ZeroDivisionError):
                reused(delayed(divide)(1, x) for x in range(-3, 50))
            pids = reused(delayed(os.getpid)() for _ in range(3))
            assert len(pids) == 3 and set(pids) <= set(client.run(os.getpid).values())
    with parallel_config("tidemill", resources={"gpus": 1}), pytest.raises(Unschedulable):
        Parallel()([delayed(inc)(1)])


def test_large_arguments_are_sent_once(client, tmp_path):
    class Texts(list):
        def __reduce__(self):
            note(tmp_path / "log", "pickled")
            return Texts, (list(self),)

        def files(self):
            return len(os.listdir(spill))

    def work(texts, options):
        return len(texts), options["table"][-1], len(os.listdir(spill))

    texts, table = Texts(map(str, range(50_000))), np.arange(100_000)
    spill = client._session.spill.folder
    answers = on_cluster(delayed(work)(texts, {"table": table, "n": n}) for n in range(30))
    assert set(answers) == {(50_000, 99_999, 2)}
    assert notes(tmp_path / "log") == ["pickled"] * 2  # The first only finds out its size.
    wait_until(lambda: not os.listdir(spill))
    assert set(on_cluster(delayed(texts.files)() for _ in range(30))) == {1}


def test_equal_arguments_stay_two_objects_and_a_data_frame_is_sent_once(client):
    def files(_frame):
        return len(os.listdir(spill))

    spill = client._session.spill.folder
    frame = pd.DataFrame({"a": np.arange(50_000), "b": 0.5}, index=np.arange(50_000) ** 2)
    assert max(on_cluster(delayed(files)(frame) for _ in range(20))) <= 3
    assert on_cluster([delayed(np.shares_memory)(np.zeros(50_000), np.zeros(50_000))]) == [False]


def test_nested_loops_finish_on_one_slot():
    def nest(depth):
        if not depth:
            return 1
        return sum(Parallel(n_jobs=2)(delayed(nest)(depth - 1) for _ in range(3)))

    with Client(n_workers=1, dashboard_address=None):
        assert on_cluster(delayed(nest)(3) for _ in range(4)) == [27] * 4


async def test_mistakes_are_explained():
    with pytest.raises(ValueError, match="needs a client"):
        on_cluster([delayed(inc)(1)], n_jobs=2)
    async with Client(n_workers=1, dashboard_address=None):
        with pytest.raises(RuntimeError, match="to_thread"):
            on_cluster([delayed(inc)(1)])
        assert await asyncio.to_thread(on_cluster, [delayed(inc)(1)]) == [2]


@pytest.mark.parametrize(
    "imports",
    [
        "import joblib, tidemill",
        "from tidemill import Client; assert not {'joblib', 'dask'} & {*sys.modules};"
        "importlib.util.find_spec('joblib'); import joblib",
    ],
)
def test_the_back_end_is_registered_whichever_is_imported_first(imports):
    check = "joblib.parallel_config('tidemill'); print(type(joblib.__loader__).__name__)"
    done = run_python("-c", f"import importlib.util, sys; {imports}; {check}")
    assert (done.stdout, done.stderr) == ("SourceFileLoader\n", "")
