import dask.array as da
import lightgbm
from common import adaptive_client, answer, two_classes

if __name__ == "__main__":
    features, labels = two_classes()
    x, y = da.from_array(features, chunks=(250, 4)), da.from_array(labels, chunks=250)
    with adaptive_client():
        model = lightgbm.DaskLGBMClassifier(n_estimators=30, verbose=-1).fit(x, y)
        predicted = model.predict(x).compute()
    answer([model.booster_.num_trees(), int(predicted.sum()), int((predicted != labels).sum())])
