import dask.array as da
from common import adaptive_client, answer, two_classes
from dask_ml.model_selection import HyperbandSearchCV
from sklearn.linear_model import SGDClassifier

if __name__ == "__main__":
    features, labels = two_classes()
    x, y = da.from_array(features, chunks=(500, 4)), da.from_array(labels, chunks=500)
    alphas = {"alpha": [10.0**-n for n in range(10)]}
    search = HyperbandSearchCV(SGDClassifier(random_state=0), alphas, max_iter=9, random_state=0)
    with adaptive_client():
        search.fit(x, y, classes=[0, 1])
    calls = [int(each["partial_fit_calls"]) for each in (search.metadata, search.metadata_)]
    answer([search.best_score_, *calls])
