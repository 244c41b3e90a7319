"""MMC, ITML, PLML and GB-LMNN against their definitions, and the wrappers against scikit-learn."""

from itertools import product

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import load_iris, make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import NeighborhoodComponentsAnalysis
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

from mtml import GBLMNN, ITML, LMNN, MMC, PLML, InputError
from mtml.baselines import mmc, nca
from mtml.baselines.gb_lmnn import EmbeddingLoss
from mtml.baselines.itml import ITMLProblem
from mtml.baselines.local_metrics import BasisProblem, WeightProblem, graph_laplacian
from mtml.baselines.svm import LibSVC
from mtml.baselines.triplets import Triplets, nearest_impostors
from mtml.data.neighbors import target_neighbors
from mtml.numerics import trees


def blobs(n=24, classes=3, seed=0):
    return make_classification(
        n, 3, n_informative=3, n_redundant=0, n_classes=classes, random_state=seed
    )


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def squared_lengths(gaps, metric):
    return cp.sum(cp.multiply(gaps @ metric, gaps), axis=1)


def triplets_of(X, y, impostors):
    return Triplets(target_neighbors(X, y, 3), nearest_impostors(X, y, impostors))


def assert_certifies(model, optimum):
    assert model.lower_bound_ <= optimum * (1 + 1e-6)
    assert model.objective_ == pytest.approx(optimum, rel=1e-4)


def gradient_cases():
    X, y = blobs()
    y[0] = 3  # a class without target neighbours
    weights = np.random.default_rng(0).dirichlet(np.ones(2), len(X))
    basis = BasisProblem(X, weights, triplets_of(X, y, 3), 0.7, 0.2)
    embedding = EmbeddingLoss(triplets_of(X, y, 30), 0.3)
    return {
        "mmc": (mmc.MMCProblem(X, y).evaluate, normal(9)),
        "itml": (ITMLProblem(X, y == 0, 0.7).evaluate, 3 * normal(9)),
        "plml weights": (WeightProblem(X, X[:2], 0.5, 3.0).evaluate, weights),
        "plml metrics": (basis.evaluate, abs(normal(basis.exists.sum())) / 4),
        "gb-lmnn": (lambda rows: (embedding.value(rows), embedding.gradient(rows)), X),
    }


@pytest.mark.parametrize("name", ["mmc", "itml", "plml weights", "plml metrics", "gb-lmnn"])
def test_gradients_match_finite_differences(name):
    evaluate, point = gradient_cases()[name]
    gradient = evaluate(point)[1].ravel()
    numerical = approx_fprime(point.ravel(), lambda at: evaluate(at.reshape(point.shape))[0], 1e-7)
    assert np.linalg.norm(gradient - numerical) < 1e-5 * np.linalg.norm(numerical)


@pytest.mark.parametrize("seed", range(3))
def test_mmc_agrees_with_cvxpy(seed):
    X, y = blobs(seed=seed)
    first, second = np.triu_indices(len(X), 1)
    gaps, same = X[first] - X[second], y[first] == y[second]
    metric = cp.Variable((3, 3), PSD=True)
    # A sum of 100 in place of 1 scales the optimum by 1e4, clear of the solver's tolerance.
    apart = cp.sum(cp.sqrt(squared_lengths(gaps[~same], metric))) >= 100
    problem = cp.Problem(cp.Minimize(cp.sum(squared_lengths(gaps[same], metric))), [apart])
    model = MMC(tol=1e-5).fit(X, y)
    assert_certifies(model, problem.solve(cp.CLARABEL) / 1e4)
    distances = pdist(model.transform(X))
    assert distances[~same].sum() == pytest.approx(1)
    assert np.sum(distances[same] ** 2) == pytest.approx(model.objective_)


def test_mmc_collapses_classes_where_it_can():
    X, y = normal(9, 20), np.arange(9) % 3
    model = MMC().fit(X, y)
    distances, same = pdist(model.transform(X)), pdist(y[:, None]) == 0
    assert model.objective_ == 0
    assert distances[same].max() < 1e-9 < 1e-3 < distances[~same].min()


@pytest.mark.parametrize("slack", [0.1, 10.0])
def test_itml_agrees_with_cvxpy(slack):
    X, y = blobs()
    model = ITML(slack=slack, n_pairs=40, tol=1e-6).fit(X, y)
    first, second = model.pairs_.T
    same = y[first] == y[second]
    bounds = np.where(same, *model.bounds_)
    metric, relaxed = cp.Variable((3, 3), PSD=True), cp.Variable(40)
    excess = squared_lengths(X[first] - X[second], metric) - relaxed
    ratios = relaxed / bounds
    objective = (
        cp.trace(metric) - cp.log_det(metric) - 3 + slack * cp.sum(ratios - cp.log(ratios) - 1)
    )
    problem = cp.Problem(cp.Minimize(objective), [excess[same] <= 0, excess[~same] >= 0])
    assert_certifies(model, problem.solve(cp.CLARABEL))
    assert_allclose(model.metric_, metric.value, atol=1e-2 * abs(metric.value).max())
    assert_allclose(model.bounds_, np.percentile(pdist(X, "sqeuclidean"), [5, 95]), rtol=0.1)


def test_plml_weights_agree_with_cvxpy():
    X, _ = blobs()
    anchors, laplacian = X[:4] / 2, graph_laplacian(X).toarray()
    weights = cp.Variable((len(X), 4), nonneg=True)
    first, second = np.nonzero(np.triu(laplacian, 1))
    steps = cp.sum(cp.square(weights[first] - weights[second]), axis=1)
    objective = (
        cp.sum_squares(X - weights @ anchors)
        + 0.5 * cp.sum(cp.multiply(weights, cdist(X, anchors, "sqeuclidean")))
        - 10 * laplacian[first, second] @ steps
    )
    optimum = cp.Problem(cp.Minimize(objective), [cp.sum(weights, axis=1) == 1]).solve(cp.CLARABEL)
    weights.value = WeightProblem(X, anchors, 0.5, 10.0).solve(1e-6)
    assert objective.value == pytest.approx(optimum, rel=1e-5)
    assert_allclose(weights.value.sum(axis=1), 1)


def test_plml_metrics_agree_with_cvxpy():
    X, y = blobs()
    X /= np.sqrt(X.var(axis=0).sum())
    model = PLML(n_anchors=3, n_neighbors=2, alpha1=0.3, alpha2=0.2, smoothness=1, tol=1e-5).fit(
        X, y
    )
    order = cdist(X, X).argsort(axis=1)[:, 1:]
    targets = np.array([row[y[row] == label][:2] for row, label in zip(order, y, strict=True)])
    others = np.array([row[y[row] != label][:2] for row, label in zip(order, y, strict=True)])
    metrics = [cp.Variable((3, 3), PSD=True) for _ in range(3)]

    def to(partners):
        parts = zip(model.weights_.T, metrics, strict=True)
        return sum(cp.multiply(w, squared_lengths(X - X[partners], metric)) for w, metric in parts)

    objective = (
        0.3 * sum(map(cp.sum_squares, metrics))
        + 0.2 * sum(cp.sum(to(column)) for column in targets.T)
        + sum(cp.sum(cp.pos(1 + to(near) - to(far))) for near, far in product(targets.T, others.T))
    )
    assert_certifies(model, cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL))
    assert_allclose(model.basis_metrics_, [metric.value for metric in metrics], atol=2e-2)


def test_a_plml_query_borrows_its_nearest_rows_metric():
    (X, y), queries = blobs(60), 5 * normal(20, 3)
    model = PLML(n_anchors=4, alpha2=0.01, smoothness=10).fit(5 * X, y)
    weights = model.weights_[cdist(queries, 5 * X).argmin(axis=1)]
    gaps = queries[:, None] - 5 * X
    squared = np.einsum("qb,qni,bij,qnj->qn", weights, gaps, model.basis_metrics_, gaps)
    assert_allclose(model.kneighbors(queries, 2)[0] ** 2, np.sort(squared, axis=1)[:, :2])
    assert_array_equal(model.predict(queries), y[squared.argmin(axis=1)])


def test_plml_says_when_the_pull_leaves_no_metric():
    X, y = blobs(60)
    with pytest.warns(UserWarning, match="Lower alpha2"):
        assert PLML(alpha2=1000.0).fit(X, y).score(X, y) == 1


def test_flat_trees_predict_like_scikit_learns():
    rows, queries = normal(160, 3).astype(np.float32).reshape(2, 80, 3)
    grown = [DecisionTreeRegressor(max_depth=d).fit(rows, rows[:, :2] ** 2) for d in (1, 6)]
    expected = 0.5 * grown[0].predict(queries) + 2 * grown[1].predict(queries)
    assert_allclose(trees.predict(trees.flatten(grown, [0.5, 2], 2), queries), expected)
    assert not trees.predict(trees.flatten([], [], 2), queries).any()


def test_boosting_starts_at_lmnns_objective_and_stores_the_map_that_it_reached():
    X, y = blobs(45)
    model = GBLMNN(n_estimators=21).fit(X, y)
    assert model.losses_[0] == pytest.approx(LMNN().fit(X, y).objective_)
    assert np.all(np.diff(model.losses_) < 0)
    embedded = GBLMNN(n_estimators=20).fit(X, y).transform(X)
    assert EmbeddingLoss(triplets_of(X, y, 45), 0.5).value(embedded) == pytest.approx(
        model.losses_[-1]
    )


def test_boosting_learns_stripes_better_than_lmnn():
    def stripes(seed):
        X = np.random.default_rng(seed).uniform(-1, 1, (200, 8))
        return X, (abs(X[:, 0]) > 0.5) ^ (abs(X[:, 1]) > 0.8)

    train, test = stripes(0), stripes(1)
    boosted = GBLMNN().fit(*train)
    assert boosted.losses_[-1] < boosted.losses_[0] / 2
    assert boosted.score(*test) > LMNN().fit(*train).score(*test)


@pytest.mark.filterwarnings("ignore:PLML learned no metric")
@pytest.mark.parametrize("model", [MMC, ITML, PLML])
def test_stopping_short_warns_with_a_true_gap(model):
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        early = model(max_iter=1, tol=1e-6).fit(*blobs(60))
    assert early.lower_bound_ <= model(tol=1e-5).fit(*blobs(60)).objective_ < early.objective_


def test_nca_is_scikit_learns():
    X, y = load_iris(return_X_y=True)
    theirs = NeighborhoodComponentsAnalysis(init="identity").fit_transform(X, y)
    assert_allclose(pdist(nca.NCA().fit_transform(X, y)), pdist(theirs), atol=1e-9)


@pytest.mark.parametrize(("module", "model"), [(mmc, MMC), (nca, nca.NCA)])
def test_all_pairs_of_too_many_rows_are_refused(module, model):
    rows = module.MOST_ROWS + 1
    with pytest.raises(InputError, match="use LMNN"):
        model().fit(normal(rows, 2), np.arange(rows) % 2)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("classes", [2, 4])
def test_the_svm_is_scikit_learns(kernel, classes):
    (X, y), queries = blobs(80, classes), normal(50, 3)
    X -= X.mean(axis=0)
    theirs = SVC(C=3, kernel=kernel, gamma=1 / X.var(axis=0).sum()).fit(X, y)
    ours = LibSVC(C=3, kernel=kernel).fit(X + 1e6, y)
    assert_allclose(
        ours.decision_function(queries + 1e6), theirs.decision_function(queries), atol=1e-2
    )
