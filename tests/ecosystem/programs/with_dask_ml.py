import dask.array as da
from common import adaptive_client, answer, two_classes
from dask_ml.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.tree import DecisionTreeClassifier

if __name__ == "__main__":
    features, labels = two_classes()
    x, y = da.from_array(features, chunks=(500, 4)), da.from_array(labels, chunks=500)
    tree, depths = DecisionTreeClassifier(random_state=0), {"max_depth": [1, 2, 4, 8]}
    with adaptive_client() as client:
        grid = GridSearchCV(tree, depths, cv=3).fit(features, labels)
        drawn = RandomizedSearchCV(tree, depths, n_iter=2, random_state=0, scheduler=client)
        drawn.fit(x, y)
    answer([each.cv_results_["mean_test_score"].tolist() for each in (grid, drawn)])
