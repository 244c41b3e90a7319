"""The one table of methods. Importing this module loads no numerical library."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from mtml.exceptions import InputError, suggestion
from mtml.experiments.method import Method, Stage
from mtml.selection import WHILE_TUNING

__all__ = ["Method", "get_method", "method_names"]

# The paper tunes these on the single-task model, and gives them to every LMNN method.
LOSS_SEARCH: Stage = {"n_neighbors": (3, 1, 5), "mu": (0.5, 0.25, 0.75)}
QUICK_LOSS_SEARCH: Stage = {"n_neighbors": (3, 1), "mu": (0.5,)}


def _weights(
    axis: int, positions: Sequence[int], quadratic: bool, X: Any, y: Any, task: Any
) -> list[float]:
    """Values of gamma (axis 0) or gamma0 (axis 1) from the grid of `MultiTaskLMNNCV`."""
    from mtml.data.examples import positions_by
    from mtml.metrics.learners.supervision import Targets
    from mtml.selection.sharing import gamma_grid

    tasks = [Targets().task(X[own], y[own]) for _, own in positions_by(task)]
    if all(part.targets.max() < 0 for part in tasks):
        return [1.0]
    values = gamma_grid(tasks, 0.5, None, quadratic=quadratic)[axis]
    return [float(values[position]) for position in positions]


def _sharing(gamma: Sequence[int], gamma0: Sequence[int], *, quadratic: bool) -> Stage:
    """Positions in that grid, listed from the strongest so that ties go to the simpler model."""
    return {
        "gamma": partial(_weights, 0, gamma, quadratic),
        "gamma0": partial(_weights, 1, gamma0, quadratic),
    }


def _priors(X: Any, y: Any, task: Any) -> list[Any]:
    """The identity, within-class whitening, and the identity shrunk to the margin's scale."""
    return [None, "within_class", float(f"{3 / (X.var(axis=0).sum() or 1):.2g}")]


def _powers(base: float, exponents: Iterable[int]) -> tuple[float, ...]:
    return tuple(float(base) ** exponent for exponent in exponents)


def _tuned(method: Method, search: Stage, quick: Stage | None = None, **loose: Any) -> Method:
    """With one grid, a reduced one, and the settings of the fits that are only scored."""
    quick_search = None if quick is None else (quick,)
    return replace(method, search=(search,), quick_search=quick_search, while_tuning=loose)


def _coupled(name: str, title: str, divergence: str) -> Method:
    method = Method(name, title, "mtml:MultiTaskLMNN", {"divergence": divergence})
    if divergence == "additive":
        method = Method(name, title, "mtml:AdditiveLMNN")
    grid = partial(_sharing, quadratic=divergence != "von_neumann")
    return _tuned(
        replace(method, tunes_itself=("mtml:MultiTaskLMNNCV", {"divergence": divergence})),
        grid((4, 3, 2, 1, 0), (4, 3, 2, 1, 0)),
        grid((4, 2, 1), (4, 3, 2, 0)),
        **WHILE_TUNING,
    )


def _nonlinear(method: Method) -> Method:
    search = {"gamma0": (1e3, 1e2, 10.0, 1.0), "gamma": (1e4, 1e2, 1.0)}
    return _tuned(method, search, {"gamma0": (1e3, 30.0, 1.0), "gamma": (1e3,)}, tol=1e-2)


def _with_pooled(method: Method, **fixed: Any) -> tuple[Method, Method]:
    names: dict[str, Any] = {"name": f"{method.name}_pooled", "title": f"{method.title}, pooled"}
    if method.tasks:
        return method, replace(method, **names, tasks="indicator", pooled=True)
    fixed = {**method.fixed, **(fixed or {"pooled": True})}
    return method, replace(method, **names, fixed=fixed, pooled=True)


_one_task = partial(Method, multi_task=False)
_svm = partial(Method, multi_task=False, family="svm")
_plain = partial(Method, family="baseline", alone=True)
_NEIGHBORS, _LINEAR = "mtml.baselines.neighbors", "mtml.baselines.linear"
_EUCLIDEAN = "mtml.estimators.euclidean:EuclideanNeighbors"
_LIBSVM = "mtml.baselines.svm:LibSVC"

# A tie goes to the value listed first, so each grid starts at its simplest model.
_POOLABLE = (
    Method("unique_task", "Unique Task", f"{_NEIGHBORS}:UniqueTaskLMNN"),
    _coupled("mtlmnn", "mtLMNN", "additive"),
    _coupled("frobenius", "MT Frobenius", "frobenius"),
    _coupled("von_neumann", "MT von Neumann", "von_neumann"),
    Method(
        "von_neumann_extended",
        "MT von Neumann, extended",
        "mtml:MultiTaskLMNN",
        {"divergence": "von_neumann"},
        search=(
            {"prior": _priors, **_sharing((4, 3), (3, 2, 1, 0), quadratic=False)},
            {"n_refreshes": (0, 1), "n_votes": (1, 3, 5, 9, 15)},
        ),
        while_tuning=WHILE_TUNING,
    ),
    _tuned(
        Method("task_relationship", "Task relationship", "mtml:TaskRelationshipMetric"),
        {"lambda1": (1e3, 30.0, 1.0), "lambda2": (1e3, 30.0, 1.0)},
        **WHILE_TUNING,
    ),
    _tuned(
        Method("common_subspace", "Common subspace", "mtml:CommonSubspaceLMNN"),
        {"rank": (2, 5, 10, 20, 40)},
        **WHILE_TUNING,
    ),
    _tuned(
        Method("pairs", "MT von Neumann on pairs", "mtml:ConstrainedMetric"),
        {"gamma": (1e4, 100.0, 1.0), "gamma0": (100.0, 10.0, 1.0)},
        **WHILE_TUNING,
    ),
)
_LOGISTIC = _tuned(
    _plain("logistic", "Logistic regression", f"{_LINEAR}:TaskLogisticRegression"),
    {"C": (1.0, 0.1, 10.0, 0.01, 100.0, 0.001, 1000.0)},
    {"C": (1.0, 0.1, 10.0, 0.01, 100.0)},
)
_WHITENED = _plain("whitened", "Whitened 1-NN", f"{_NEIGHBORS}:WhitenedNeighbors")
_FOREST = _plain(
    "forest",
    "Random forest",
    "mtml.baselines.forest:RandomForest",
    tasks="separate",
    when_balanced={"class_weight": "balanced"},
)
_SVM = _tuned(_plain("svm", "SVM", _LIBSVM, tasks="separate"), {"C": (1.0, 10.0, 0.1, 100.0)})

_searching = partial(Method, estimator="mtml:SearchMetric", tunes_for_search=True)
_CLOSED = {"form": "whitening", "von_neumann": 0.0}
_COSINE = _CLOSED | {"shrinkage": 1.0, "cut": "none", "unit_length": True}
_LDA = _CLOSED | {"cut": "means", "unit_length": False}
_FOR_SEARCH = (
    _searching("search", "Search metric"),
    _searching("cosine", "Cosine", fixed=_COSINE, family="baseline"),
    _searching("lda_metric", "LDA metric", fixed=_LDA, family="baseline"),
    Method("rca", "RCA", "mtml:RCA", family="baseline"),
    Method("lfda", "LFDA", "mtml:LFDA", family="baseline"),
)

# These grids span the spline paper's ranges in coarser steps.
_C = _powers(2, range(-5, 16, 2))
_TML_SVM = _tuned(
    _svm("tml_svm", "TML-SVM", "mtml:TMLSVC", {"kernel": "linear"}),
    {"C1": _powers(2, (-5, -3, -1, 3, 9, 15)), "C2": _powers(5, (25, 3, 1, -1, -3, -5))},
    {"C1": _powers(2, (-5, -2, 1)), "C2": _powers(5, (3, 0, -3))},
    tol=1e-2,
)
_SPLINE_PAPER = (
    _tuned(
        _one_task("tml_nn", "TML-NN", "mtml:TMLNN", {"loss": "lmnn"}),
        {"bend_penalty": _powers(5, (25, 2, 0, -2, -5)), "gamma0": (1e3, 30.0, 1.0)},
        {"bend_penalty": (25.0, 1.0), "gamma0": (30.0, 1.0)},
        tol=1e-2,
    ),
    _tuned(
        _one_task("tml_nn_printed", "TML-NN as printed", "mtml:TMLNN", {"loss": "printed"}),
        {"bend_penalty": _powers(5, (25, 15, 10, 7, 5, 4, 3, 2, 1, 0, -1, -3, -5))},
        {"bend_penalty": _powers(5, (25, 5, 3, 1, -1, -5))},
    ),
    _one_task("mmc", "MMC", "mtml:MMC"),
    _tuned(_one_task("itml", "ITML", "mtml:ITML"), {"slack": (0.01, 0.1, 1.0, 10.0)}),
    _one_task("nca", "NCA", "mtml.baselines.nca:NCA"),
    _tuned(_one_task("gb_lmnn", "GB-LMNN", "mtml:GBLMNN"), {"n_estimators": (10, 30, 100)}, {}),
    _tuned(
        _one_task("plml", "PLML", "mtml:PLML"),
        {"alpha2": (1.0, 0.1, 0.01, 10.0, 100.0, 1000.0)},
        {"alpha2": (1.0, 0.01)},
        tol=1e-2,
    ),
    _tuned(
        _svm("linear_svm", "Linear SVM", _LIBSVM, {"kernel": "linear"}), {"C": _C}, {"C": _C[:5]}
    ),
    _tuned(
        _svm("rbf_svm", "RBF SVM", _LIBSVM, {"kernel": "rbf"}),
        {"width": (20.0, 12.0, 8.0, 5.0, 3.0, 2.0, 1.0), "C": _C},
        {"width": (12.0, 5.0, 2.0, 1.0), "C": _powers(2, (-1, 2, 5))},
    ),
    _TML_SVM,
    replace(
        _TML_SVM,
        name="kernel_tml_svm",
        title="Kernel TML-SVM",
        fixed={"kernel": "rbf"},
        inherits=("rbf_svm", ("width",)),
    ),
)
_NONLINEAR = (
    Method("spline_von_neumann", "MT von Neumann on splines", "mtml:TMLNN", {"loss": "lmnn"}),
    Method("kernel_von_neumann", "MT von Neumann on a kernel", "mtml:KernelLMNN"),
)

_METHODS = (
    Method(
        "auto",
        "Multi-task classifier",
        "mtml:MultiTaskClassifier",
        when_balanced={"class_weight": "balanced"},
    ),
    Method(
        "auto_alone",
        "Default, each task alone",
        "mtml:MultiTaskClassifier",
        when_balanced={"class_weight": "balanced"},
        tasks="separate",
    ),
    *_with_pooled(Method("euclidean", "Euclidean", _EUCLIDEAN, alone=True)),
    Method("single_task", "Single Task", "mtml:LMNN", while_tuning=WHILE_TUNING, alone=True),
    *(variant for method in _POOLABLE for variant in _with_pooled(method)),
    *_with_pooled(_LOGISTIC, per_task=False),
    *_with_pooled(_plain("lda", "Shrinkage LDA", f"{_LINEAR}:TaskLDA"), per_task=False),
    *_with_pooled(_WHITENED, per_task=False, pooled=True),
    *_with_pooled(_FOREST),
    *_with_pooled(_SVM),
    *_FOR_SEARCH,
    *_SPLINE_PAPER,
    *(variant for method in _NONLINEAR for variant in _with_pooled(_nonlinear(method))),
)
_regressor = partial(Method, is_numeric=True)
_rival = partial(Method, is_numeric=True, family="baseline")
_REGRESSORS = "mtml.baselines.regressors"
_RIDGES = {"alphas": _powers(3, range(-6, 10))}
_FOR_NUMBERS = (
    _regressor("auto", "Multi-task regressor", "mtml:MultiTaskRegressor"),
    _regressor(
        "auto_alone", "Default, each task alone", "mtml:MultiTaskRegressor", tasks="separate"
    ),
    _rival("task_mean", "Task's mean", "sklearn.dummy:DummyRegressor", tasks="separate"),
    *_with_pooled(
        _rival("ridge", "Ridge", "sklearn.linear_model:RidgeCV", _RIDGES, tasks="separate")
    ),
    _rival("mixed_model", "Mixed model", f"{_REGRESSORS}:MixedModel"),
    _rival("boosting", "Boosting", f"{_REGRESSORS}:TaskBoosting"),
)
_CLASSIFIERS_BY_NAME = {method.name: method for method in _METHODS}
_REGRESSORS_BY_NAME = {method.name: method for method in _FOR_NUMBERS}


def method_names(*, is_numeric: bool = False) -> list[str]:
    """The name of every method for classes, or for a numeric outcome."""
    return list(_REGRESSORS_BY_NAME if is_numeric else _CLASSIFIERS_BY_NAME)


def get_method(name: str, *, is_numeric: bool | None = None) -> Method:
    """The method of that name, in any letter case, with hyphens or underscores.

    With `is_numeric`, it must suit that kind of label. Without, "auto" is the classifier.
    """
    key = str(name).strip().lower().replace("-", "_")
    every = _REGRESSORS_BY_NAME | _CLASSIFIERS_BY_NAME
    suited = {None: every, True: _REGRESSORS_BY_NAME, False: _CLASSIFIERS_BY_NAME}[is_numeric]
    if key in suited:
        return suited[key]
    if key not in every:
        raise InputError(f"unknown method {name!r}: {suggestion(key, suited)}")
    if is_numeric:
        raise InputError(f"the method {key} classifies; for regression, {suggestion('', suited)}")
    raise InputError(f"the method {key} predicts numbers; give the goal regression")
