"""The limits that a comparison checks beforehand are those that each method's `fit` has."""

import numpy as np
import pytest

from mtml import InputError
from mtml.experiments.dataset import Dataset
from mtml.experiments.limits import check_limits, prepared_width
from mtml.experiments.methods import get_method, method_names
from mtml.experiments.preparation import estimator_input
from mtml.experiments.protocol import Protocol
from mtml_flows.experiment import Experiment
from mtml_flows.sweep.flow import Sweep


def dataset(n_rows, n_features, n_classes=2, rank=None):
    rng, rank = np.random.default_rng(0), rank or n_features
    X = rng.normal(size=(n_rows, rank)) @ np.eye(rank, n_features)
    rows = np.arange(n_rows)
    return Dataset("table", X, rows // 2 % n_classes, rows % 2)


def refusal(function, *arguments):
    try:
        function(*arguments)
    except InputError as error:
        return str(error)
    return None


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "shape",
    [
        (8, 13),
        pytest.param((8, 11), marks=pytest.mark.slow),
        pytest.param((16, 11), marks=pytest.mark.slow),
        pytest.param((16, 2, 4), marks=pytest.mark.slow),
    ],
    ids=["too wide for all", "wide with few rows", "wide with many rows", "many classes"],
)
@pytest.mark.parametrize("name", [name for name in method_names() if "_pooled" not in name])
def test_the_check_agrees_with_the_fit(monkeypatch, name, shape):
    monkeypatch.setattr("mtml.numerics.limits.MOST_FEATURES", 12)
    monkeypatch.setattr("mtml.numerics.limits.MOST_DIMENSIONS", 10)
    monkeypatch.setattr("mtml.estimators.one_against_one.MOST_CLASSES", 3)
    examples, method = dataset(*shape).examples, get_method(name)
    small_maps = {"n_anchors", "n_kernel_components"} & set(method.parameter_names())
    estimator = method.build(dict.fromkeys(small_maps, 4))
    foreseen = refusal(check_limits, estimator, examples, shape[1])
    assert foreseen == refusal(estimator.fit, estimator_input(examples, method), examples.labels)


def test_the_width_is_that_after_pca(monkeypatch):
    monkeypatch.setattr("mtml.experiments.limits.MOST_DIMENSIONS", 10)
    examples = dataset(40, 30, rank=12).examples
    widths = [prepared_width(examples, Protocol(pca=pca)) for pca in (None, 5, 20, 0.9999)]
    assert widths == [30, 5, 12, 12]


def test_a_comparison_is_refused_before_any_fit():
    keys = {"methods": ["forest", "auto"], "ratios": [0.5]}
    with pytest.raises(InputError, match=r"auto .*4,097 features are too many"):
        Sweep(Experiment(**keys), [dataset(40, 4097)])
    Sweep(Experiment(**keys, protocol={"pca": 10}), [dataset(40, 4097)])
