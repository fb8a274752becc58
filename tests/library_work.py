"""Work for other libraries, which must give the same answers with and without Tidemill."""

import numpy as np
import pandas as pd


def grid_search(n_jobs):
    from sklearn.datasets import make_classification
    from sklearn.model_selection import GridSearchCV
    from sklearn.svm import SVC

    samples, labels = make_classification(n_samples=400, random_state=0)
    grid = {"C": [0.1, 1, 10], "gamma": [0.001, 0.01, 0.1]}
    search = GridSearchCV(SVC(), grid, cv=3, n_jobs=n_jobs).fit(samples, labels)
    return search.best_params_, search.cv_results_["mean_test_score"].tolist()


def weather():
    import xarray as xr

    days = pd.date_range("2020-01-01", periods=730)
    values = np.random.default_rng(0).normal(size=(2, len(days), 12, 10))
    names = ("time", "y", "x")
    return xr.Dataset({"heat": (names, values[0]), "rain": (names, values[1])}, {"time": days})


def orders_and_customers():
    random = np.random.default_rng(0)
    orders = pd.DataFrame({"order": range(50_000), "customer": random.integers(0, 5000, 50_000)})
    return orders, pd.DataFrame({"customer": range(5000), "credit": random.normal(size=5000)})
