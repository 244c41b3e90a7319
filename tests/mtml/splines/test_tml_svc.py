import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn.datasets import load_breast_cancer, load_iris, make_circles, make_moons
from sklearn.exceptions import ConvergenceWarning

from mtml import TMLSVC, InputError, KernelFeatures
from mtml.splines.features import LinearMapWarning


def moons(n=40):
    return make_moons(n, noise=0.35, random_state=0)


@pytest.mark.parametrize(("c1", "c2"), [(1, 0.1), (0.03, 1e-3), (30, 5), (1, 1e4), (0.01, 1)])
def test_the_objective_and_the_bound_enclose_cvxpys_optimum(c1, c2):
    X, y = (part[:37] for part in moons())
    model = TMLSVC(C1=c1, C2=c2, n_anchors=12, tol=1e-6).fit(X, y)
    features = model.splines_[0].transform(X)
    coef, (intercept, centre, t) = cp.Variable(features.shape[1]), cp.Variable(3)
    scores = features @ coef + intercept
    hinges = cp.sum(cp.pos(1 - cp.multiply(2 * y - 1, scores)))
    objective = t / 2 + c1 * hinges + c2 * cp.quad_over_lin(coef[2:], t)
    optimum = cp.Problem(cp.Minimize(objective), [(scores - centre) ** 2 <= t]).solve(cp.CLARABEL)
    assert model.lower_bound_ <= optimum * (1 + 1e-6)
    assert model.objective_ == pytest.approx(optimum, rel=1e-5)


def test_a_local_solver_on_the_original_problem_ends_at_the_same_value():
    """Over (w, L, Psi) with a two-dimensional f, where the problem is not convex."""
    X, y = moons(16)
    model = TMLSVC(C1=2, C2=0.1, n_anchors=6, tol=1e-7).fit(X, y)
    features = model.splines_[0].transform(X)

    def unpack(point):
        return point[:10].reshape(2, 5), point[10:12], point[12:14], point[14], point[15:]

    def objective(point):
        spline, w, _, _, slacks = unpack(point)
        return w @ w / 2 + 2 * slacks.sum() + 0.1 * np.sum(spline[:, 2:] ** 2)

    def constraints(point):
        spline, w, centre, b, slacks = unpack(point)
        f = features @ spline.T
        margins = (2 * y - 1) * (f @ w + b) - 1 + slacks
        return np.concatenate([margins, slacks, 1 - np.sum((f - centre) ** 2, axis=1)])

    start = np.concatenate([0.1 * np.random.default_rng(0).normal(size=15), np.full(16, 2.0)])
    local = minimize(
        objective,
        start,
        method="SLSQP",
        constraints={"type": "ineq", "fun": constraints},
        options={"maxiter": 1000, "ftol": 1e-10},
    )
    assert local.fun == pytest.approx(model.objective_, rel=1e-4)


def test_the_reported_objective_is_that_of_the_stored_model():
    X, y = moons()
    model = TMLSVC(C1=3, C2=0.5).fit(X * [1, 50] + 1e3, y)
    scores, t = model.decision_function(X * [1, 50] + 1e3), model.squared_norms_[0]
    psi = model.splines_[0].weights_ @ model.coefs_[0][2:] / np.sqrt(t)
    assert np.ptp(scores / np.sqrt(t)) <= 2 + 1e-9
    hinges = np.maximum(1 - (2 * y - 1) * scores, 0).sum()
    assert model.objective_ == pytest.approx(t / 2 + 3 * hinges + 0.5 * psi @ psi)


@pytest.mark.parametrize("c1", [2.0**-5, 2.0**15])
@pytest.mark.parametrize("c2", [5.0**-5, 5.0**25])
def test_the_corners_of_the_papers_grid_reach_the_gap_on_raw_columns(c1, c2):
    X, y = load_breast_cancer(return_X_y=True)
    assert TMLSVC(C1=c1, C2=c2).fit(X[::3], y[::3]).duality_gap_ <= 1e-3


def test_one_against_one_is_the_vote_of_the_binary_models():
    X, y = load_iris(return_X_y=True)
    queries = X + np.random.default_rng(0).normal(0, 0.3, X.shape)
    votes = np.zeros((len(X), 3))
    for left_out in range(3):
        binary = TMLSVC().fit(X[y != left_out], y[y != left_out])
        votes[np.arange(len(X)), binary.predict(queries)] += 1
    assert_array_equal(TMLSVC().fit(X, y).decision_function(queries).round(), votes)


def test_the_kernel_variant_is_the_plain_one_after_kernel_pca():
    X, y = moons(60)
    mapped = KernelFeatures(n_components=6, width=5.0).fit_transform(X)
    model = TMLSVC(kernel="rbf", n_components=6, width=5.0).fit(X, y)
    assert_allclose(model.decision_function(X), TMLSVC().fit(mapped, y).decision_function(mapped))


def test_kernel_components_leave_room_to_bend():
    model = TMLSVC(kernel="rbf", n_components=50, n_anchors=10).fit(*moons(60))
    assert model.kernels_[0].weights_.shape[1] == 8
    assert model.splines_[0].weights_.shape[1] == 1


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_sparse_circles_are_separated(kernel):
    model = TMLSVC(kernel=kernel).fit(*make_circles(30, factor=0.8, noise=0.01, random_state=0))
    assert model.score(*make_circles(400, factor=0.8, noise=0.01, random_state=1)) > 0.98


def test_a_linear_map_is_reported_once_for_all_pairs():
    with pytest.warns(LinearMapWarning, match="3 of 3 pairs") as caught:
        TMLSVC(n_anchors=4).fit(*load_iris(return_X_y=True))
    assert len(caught) == 1


def test_too_many_classes_are_refused():
    with pytest.raises(InputError, match="at most 100 classes, not 101"):
        TMLSVC().fit(moons(303)[0], np.arange(303) % 101)


def test_stopping_short_warns_with_a_true_gap():
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        early = TMLSVC(max_iter=3).fit(*moons())
    assert early.lower_bound_ <= TMLSVC(tol=1e-7).fit(*moons()).objective_ < early.objective_
