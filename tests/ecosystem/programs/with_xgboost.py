import dask.array as da
from common import adaptive_client, answer, two_classes
from xgboost import dask as dxgb

if __name__ == "__main__":
    features, labels = two_classes()
    x, y = da.from_array(features, chunks=(250, 4)), da.from_array(labels, chunks=250)
    with adaptive_client() as client:
        matrix = dxgb.DaskDMatrix(client, x, y)
        options = {"objective": "binary:logistic", "tree_method": "hist"}
        trained = dxgb.train(client, options, matrix, num_boost_round=10, evals=[(matrix, "train")])
        chances = dxgb.predict(client, trained, x).compute()
        classifier = dxgb.DaskXGBClassifier(n_estimators=10).fit(x, y)
        wrong = int((classifier.predict(x) != y).sum().compute())
    loss = trained["history"]["train"]["logloss"][-1]
    answer([round(loss, 4), round(float(chances.sum()), 1), wrong])
