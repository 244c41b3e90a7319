"""The regressors that a user would try in place of the default. Each predicts the test rows."""

from dataclasses import replace
from functools import partial

import numpy as np
from problems import Rows
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.svm import SVR

RIDGES = np.logspace(-2, 4, 13)


def in_one_unit(train: Rows, test: Rows) -> tuple[Rows, Rows]:
    spread = np.sqrt(train.X.var(axis=0).mean())
    return replace(train, X=train.X / spread), replace(test, X=test.X / spread)


def task_means(train: Rows) -> np.ndarray:
    return np.bincount(train.task, train.y) / np.bincount(train.task)


def with_indicators(rows: Rows, n_tasks: int, step: float) -> np.ndarray:
    return np.column_stack([rows.X, step * np.eye(n_tasks)[rows.task]])


def each_task_alone(model: BaseEstimator, train: Rows, test: Rows) -> np.ndarray:
    predicted = np.empty(len(test.y))
    for task in np.unique(test.task):
        model.fit(train.X[train.task == task], train.y[train.task == task])
        predicted[test.task == task] = model.predict(test.X[test.task == task])
    return predicted


def pooled_ridge(train: Rows, test: Rows) -> np.ndarray:
    X, queries = (with_indicators(rows, train.task.max() + 1, 3) for rows in (train, test))
    return RidgeCV(RIDGES).fit(X, train.y).predict(queries)


def random_slopes(train: Rows, test: Rows) -> np.ndarray:
    """A mixed model as a kernel ridge, with the variances of least leave-one-out error."""

    def kernel(rows: Rows, own_share: float) -> np.ndarray:
        same = rows.task[:, None] == train.task
        linear = rows.X @ train.X.T / train.X.var(axis=0).sum()
        return linear * (1 + own_share * same) + 10 * same

    least_error = np.inf
    for own_share in (0.03, 0.3, 3):
        values, vectors = np.linalg.eigh(kernel(train, own_share))
        for ridge in np.logspace(-4, 2, 13):
            weights = vectors @ ((train.y - train.y.mean()) @ vectors / (values + ridge))
            error = np.sum((weights / (vectors**2 @ (1 / (values + ridge)))) ** 2)
            if error < least_error:
                least_error, best_weights, best_share = error, weights, own_share
    return train.y.mean() + kernel(test, best_share) @ best_weights


def pooled_forest(train: Rows, test: Rows) -> np.ndarray:
    means, share = task_means(train), 0.33 if train.X.shape[1] < 100 else 0.1
    X, queries = (np.column_stack([rows.X, means[rows.task]]) for rows in (train, test))
    forest = RandomForestRegressor(100, max_features=share, min_samples_leaf=2, random_state=0)
    return means[test.task] + forest.fit(X, train.y - means[train.task]).predict(queries)


def boosting(train: Rows, test: Rows) -> np.ndarray:
    means = task_means(train)
    X, queries = (np.column_stack([rows.with_task, means[rows.task]]) for rows in (train, test))
    model = HistGradientBoostingRegressor(
        learning_rate=0.05,
        max_iter=150,
        max_depth=4,
        min_samples_leaf=10,
        max_bins=64,
        categorical_features=[0] if len(means) <= 64 else None,
    )
    return model.fit(X, train.y).predict(queries)


def svr(train: Rows, test: Rows) -> np.ndarray:
    means, width = task_means(train), train.X.shape[1]
    X, queries = (with_indicators(rows, len(means), 1) for rows in (train, test))
    rest = train.y - means[train.task]
    grid = {"C": [0.3, 3], "gamma": [0.1 / width, 1 / width]}
    search = GridSearchCV(SVR(), grid, cv=KFold(3, shuffle=True, random_state=0))
    return means[test.task] + rest.std() * search.fit(X, rest / rest.std()).predict(queries)


def statsmodels_mixed(train: Rows, test: Rows) -> np.ndarray:
    """REML with a random intercept, on the principal components that it can estimate."""
    from statsmodels.regression.mixed_linear_model import MixedLM

    most = min(np.linalg.matrix_rank(train.X), len(train.y) // 8)
    axes = PCA(most, svd_solver="full").fit(train.X)
    X, queries = (np.insert(axes.transform(rows.X), 0, 1, axis=1) for rows in (train, test))
    fitted = MixedLM(train.y, X, train.task).fit(method="powell")
    intercepts = np.array([effect.iloc[0] for effect in fitted.random_effects.values()])
    return queries @ fitted.fe_params + intercepts[test.task]


RIVALS = {
    "ridge": partial(each_task_alone, RidgeCV(RIDGES)),
    "forest": partial(
        each_task_alone, RandomForestRegressor(30, max_features=0.33, random_state=0)
    ),
    "ridge, pooled": pooled_ridge,
    "random slopes": random_slopes,
    "forest, pooled": pooled_forest,
    "boosting": boosting,
    "svr": svr,
}
