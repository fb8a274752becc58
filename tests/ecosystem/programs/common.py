"""What the programs share. They are written for dask, and know nothing of Tidemill."""

import contextlib
import json
import os

import numpy as np
from dask.distributed import Client, LocalCluster

MINIMUM = int(os.environ.get("MINIMUM_WORKERS", 0))


@contextlib.contextmanager
def adaptive_client():
    with LocalCluster(n_workers=0, threads_per_worker=1, dashboard_address=None) as cluster:
        cluster.adapt(minimum=MINIMUM, maximum=2)
        with Client(cluster) as client:
            yield client


def answer(value):
    print("ANSWER", json.dumps(value))


def two_classes(rows=2000):
    """Few distinct values, so that trees do not depend on how the rows are shared out."""
    features = np.random.default_rng(0).integers(0, 8, (rows, 4)).astype(float)
    return features, (features[:, 0] + features[:, 1] > 7).astype(int)
