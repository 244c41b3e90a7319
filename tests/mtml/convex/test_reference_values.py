"""Optima bracketed by an independent solver, and the values of the first paper's Fig. 3."""

import numpy as np
import pytest
from sklearn import datasets
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

from mtml import LMNN, MultiTaskLMNN
from mtml.solver.divergences import Frobenius, VonNeumann


@pytest.mark.parametrize(
    ("load", "prepare", "low", "high"),
    [
        (datasets.load_wine, scale, 155.747, 155.762),
        (datasets.load_breast_cancer, scale, 844.369, 844.447),
        (datasets.load_digits, lambda X: X / 16, 1460.968, 1461.107),
    ],
)
def test_single_task_optima(load, prepare, low, high):
    X, y = load(return_X_y=True)
    X, _, y, _ = train_test_split(prepare(X), y, test_size=0.3, stratify=y, random_state=0)
    model = LMNN().fit(X, y)
    assert model.duality_gap_ <= 1e-3
    assert model.lower_bound_ <= high
    assert low <= model.objective_ <= high / (1 - 1e-3)


@pytest.mark.parametrize(
    ("divergence", "gamma", "gamma0", "low", "high"),
    [
        ("von_neumann", 1, 1, 406.919, 406.924),
        ("von_neumann", 100, 10, 593.313, 593.320),
        ("von_neumann", 1e4, 1, 618.458, 618.465),
        ("frobenius", 1, 1, 428.369, 428.374),
        ("frobenius", 100, 10, 663.046, 663.053),
        ("frobenius", 1e4, 1, 626.809, 626.816),
    ],
)
def test_vowel_optima(shared_data, divergence, gamma, gamma0, low, high):
    table = np.loadtxt(shared_data / "vowel" / "vowel-context.data", delimiter=",")
    table = table[table[:, 1] < 8]
    model = MultiTaskLMNN(
        divergence=divergence, gamma=gamma, gamma0=gamma0, task_column=0, tol=1e-6
    )
    model.fit(table[:, 2:13], table[:, 13])
    assert model.duality_gap_ <= 1e-6
    assert low <= model.objective_ <= high + 1e-3


@pytest.mark.parametrize(
    ("divergence", "first", "second"),
    [(Frobenius(), 0.1225, 0.0900), (VonNeumann(), 0.0213, 0.1167)],
)
def test_figure_3(divergence, first, second):
    B = np.diag([3, 0.5])
    assert divergence.value(np.diag([2.65, 0.5]), B) == pytest.approx(first, abs=5e-5)
    assert divergence.value(np.diag([3, 0.2]), B) == pytest.approx(second, abs=5e-5)


@pytest.mark.parametrize("divergence", [Frobenius(), VonNeumann()])
def test_gradients_match_differences(divergence):
    A, B, move = (root @ root.T for root in np.random.default_rng(0).normal(size=(3, 4, 6)))
    rise = divergence.value(A + 1e-6 * move, B) - divergence.value(A - 1e-6 * move, B)
    assert np.vdot(divergence.gradient(A, B), move) == pytest.approx(rise / 2e-6, rel=1e-6)
