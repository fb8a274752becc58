import joblib
import numpy as np
from common import adaptive_client, answer, two_classes
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier


def inner_sum(n):
    return sum(joblib.Parallel()(joblib.delayed(abs)(-i) for i in range(n)))


if __name__ == "__main__":
    features, labels = two_classes()
    with adaptive_client():
        with joblib.parallel_config("dask", n_jobs=-1):
            sums = joblib.Parallel()(joblib.delayed(inner_sum)(n) for n in range(6))
            tree = DecisionTreeClassifier(random_state=0)
            search = GridSearchCV(tree, {"max_depth": [1, 2, 8]}, cv=3).fit(features, labels)
        with joblib.parallel_config("dask", scatter=[features]):
            means = joblib.Parallel(n_jobs=2)(joblib.delayed(np.mean)(features) for _ in range(3))
    answer([sums, search.cv_results_["mean_test_score"].tolist(), means])
