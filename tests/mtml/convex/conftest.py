"""Independent references: the objective by brute force, and its minimum by CVXPY."""

from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest


def blobs(seed=0, n=36, d=3, classes=3, tasks=2, separation=1.5):
    """Rows with the task in column 0, and their labels."""
    random = np.random.default_rng(seed)
    y = np.arange(n) % classes
    X = random.normal(size=(n, d)) + separation * random.normal(size=(classes, d))[y]
    return np.column_stack([(np.arange(n) // classes) % tasks, X]), y


def by_task(X, y):
    return [(X[X[:, 0] == task, 1:], y[X[:, 0] == task]) for task in np.unique(X[:, 0])]


def target_pairs(rows, labels, k=3):
    for i in range(len(rows)):
        own = [j for j in np.flatnonzero(labels == labels[i]) if j != i]
        own.sort(key=lambda j, i=i: (np.square(rows[i] - rows[j]).sum(), j))
        yield from ((i, j) for j in own[:k])


def triplets(rows, labels, k=3):
    pairs = target_pairs(rows, labels, k)
    return np.array([(i, j, far) for i, j in pairs for far in np.flatnonzero(labels != labels[i])])


def lmnn_loss(rows, labels, metric, k=3, mu=0.5):
    total = 0.0
    for i, j in target_pairs(rows, labels, k):
        differences = rows - rows[i]
        distances = ((differences @ metric) * differences).sum(axis=1)
        hinges = np.maximum(1 + distances[j] - distances[labels != labels[i]], 0)
        total += (1 - mu) * distances[j] + mu * hinges.sum()
    return total


def divergence(name, A, B):
    if name == "frobenius":
        return np.square(A - B).sum()
    a, (b, vectors) = np.linalg.eigvalsh(A), np.linalg.eigh(B)
    a = a[a > 0]
    return a @ np.log(a) - np.trace(A @ (vectors * np.log(b)) @ vectors.T) - a.sum() + b.sum()


def distances(rows, pairs, A):
    differences = rows[pairs[:, 0]] - rows[pairs[:, 1]]
    return cp.sum(cp.multiply(differences @ A, differences), axis=1)


def convex_lmnn_loss(rows, labels, A, k=3, mu=0.5, weights=None):
    weights = np.ones(len(rows)) if weights is None else weights
    pairs, all_triplets = np.array(list(target_pairs(rows, labels, k))), triplets(rows, labels, k)
    near, far = (distances(rows, all_triplets[:, [0, side]], A) for side in (1, 2))
    pull = weights[pairs[:, 0]] @ distances(rows, pairs, A)
    return (1 - mu) * pull + mu * weights[all_triplets[:, 0]] @ cp.pos(1 + near - far)


def minimum(objective):
    problem = cp.Problem(cp.Minimize(objective))
    problem.solve(solver=cp.CLARABEL)
    assert problem.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE)
    return problem.value


def joint_minimum(losses, d, name, gamma, gamma0, prior=None):
    """`losses` are functions of a CVXPY variable, one per task."""
    prior, common = np.eye(d) if prior is None else prior, cp.Variable((d, d), PSD=True)

    def tie(A, B):
        if name == "von_neumann":
            return cp.quantum_rel_entr(A, B) - cp.trace(A) + cp.trace(B)
        return cp.sum_squares(A - B)

    total = gamma0 * tie(cp.Constant(prior), common)
    for loss in losses:
        own = cp.Variable((d, d), PSD=True)
        if name == "additive":
            total += loss(common + own) + gamma * cp.sum_squares(own)
        else:
            total += loss(own) + gamma * tie(own, common)
    return minimum(total)


def assert_brackets(model, optimum, accuracy=2e-5):
    """No bound of any round exceeds the optimum, and the objective is within tol of it."""
    slack = accuracy * max(optimum, 1)
    assert model.duality_gap_ <= model.tol
    assert model.history_["lower_bound"].max() <= optimum + slack
    assert optimum - slack <= model.objective_ <= optimum / (1 - model.tol) + slack


@pytest.fixture(scope="session")
def oracle():
    return SimpleNamespace(**globals())
