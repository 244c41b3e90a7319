"""The descriptions of the parameters and attributes that several estimators share.

In an estimator's docstring, a line that holds only names, such as ``mu, tol, max_iter``, stands for
their entries below. `with_parameters` puts them in, with that estimator's own defaults, so `help()`
and the manual describe every parameter in full.
"""

import inspect
import re
from collections.abc import Mapping
from typing import Any

_PARAMETERS = """
task_column : int, str or None
    The position or name of the column of X that holds each row's task. With None, all rows belong
    to one task.
n_neighbors : int
    The number of target neighbours of each row. These are its nearest rows of the same class and
    task, which the metric should pull close.
mu : float
    The weight of pushing rows of other classes away, between 0 and 1. Pulling the target
    neighbours close has the weight ``1 - mu``.
divergence : {"von_neumann", "frobenius"} or Divergence
    How the difference between two metrics is measured.
gamma : float or "auto"
    How strongly each task's metric is tied to the common metric. With "auto", it follows the
    number of rows and the unit of X.
gamma0 : float or "auto"
    How strongly the common metric is tied to the prior. With "auto", it follows the number of rows
    and the unit of X.
prior : array of shape (n_features, n_features), float, "within_class" or None
    The metric to stay near where the data says little. None is the identity, a number is that
    multiple of it, and "within_class" is the inverse of the shrunk covariance within classes.
    An array must be positive definite.
upper : float
    The distance within which a similar pair should lie.
lower : float
    The distance beyond which a dissimilar pair should lie.
max_pairs : int
    The most pairs that are drawn from each task's labels, if `fit` is given no constraints. Half
    of them are similar, and half dissimilar.
tol : float
    The fit stops once its objective is proven to be within this share of the optimum.
max_iter : int
    The most iterations. A fit that needs more warns, and still reports its true duality gap.
rule : {"votes", "prototypes", "kernel_ridge"}
    How rows are classified under the metrics: by the nearest training rows, by the nearest class
    mean, or by a kernel ridge. The last two give graded probabilities, and choose how much to pool
    the tasks.
class_weight : "balanced", dict or None
    How much the rows of each class count. "balanced" lets the classes of each task count alike.
n_votes : int
    The number of nearest training rows that vote on a prediction. A tie goes to the nearest.
pooled : bool
    Whether the training rows of all tasks vote, and not only those of the row's own task.
unknown_task : {"error", "common"}
    What to do with a row of a task that `fit` has not seen: raise an error, or use the common
    metric and the training rows of all tasks.
n_components : int or None
    The number of dimensions to keep after the fit: those in which the embedded training rows vary
    most. None keeps all.
n_refreshes : int
    How many times to choose the target neighbours again under the learned metric, and refit.
warm_start : bool
    Whether to start from the last fit, if that was on the same data. This speeds up a series of
    fits that differ in their weights.
n_anchors : int, float or None
    The number of the spline's anchors, or their share of the rows. None is 30% of the rows, kept
    between 30 and 200. A spline in d features can bend only with more than d + 1 anchors, and
    `fit` warns if there are fewer.
width : float or None
    The Gaussian kernel's sigma, in mean distances from a row to its nearest neighbour. None sets
    ``2 sigma^2`` to the total variance of the rows.
shrinkage : float or None
    How far the covariance moves towards a multiple of the identity, from 0 to 1. None is the
    choice of Ledoit and Wolf.
n_jobs : int or None
    The number of threads. None is as many as the CPU quota and the BLAS thread limit allow.
verbose : bool
    Whether to print each round's objective and duality gap, and the time left, to stderr.
"""

_ATTRIBUTES = """
classes_ : ndarray of shape (n_classes,)
    The sorted classes.
tasks_ : ndarray of shape (n_tasks,)
    The sorted tasks.
metric_ : ndarray of shape (n_features, n_features)
    With one task, its metric: the matrix A in the squared distance ``(u - v)' A (u - v)``.
metrics_ : ndarray of shape (n_tasks, n_features, n_features)
    Each task's metric, in the order of `tasks_` and in the units of X.
common_metric_ : ndarray of shape (n_features, n_features)
    The metric that the tasks share or, in a model without one, the mean of theirs.
components_ : ndarray of shape (n_components, n_features)
    The linear map L that embeds the rows, so that the metric is ``L' L``. With a task column there
    is one for each task, along a first axis.
gamma_ : float
    The value of `gamma` that the fit used.
gamma0_ : float
    The value of `gamma0` that the fit used.
objective_ : float
    The value of the objective at the fitted model.
lower_bound_ : float
    A proven lower bound on the optimum.
duality_gap_ : float
    ``(objective_ - lower_bound_) / objective_``: the objective is at most this share above the
    optimum.
n_iter_ : int
    The number of iterations that the fit took.
history_ : dict of ndarray
    The "objective", "lower_bound", "gap" and "seconds" after each of the solver's rounds.
"""

_ENTRY = re.compile(r"^(\w+) : (.*)\n((?:    .*\n)+)", re.MULTILINE)
_SHARED = {name: (kind, text) for name, kind, text in _ENTRY.findall(_PARAMETERS + _ATTRIBUTES)}
# Names and commas alone, with no description indented below them.
_NAMES_ALONE = re.compile(r"^(\w+(?:, \w+)*)\n(?![ -])", re.MULTILINE)


def with_shared_entries(docstring: str, defaults: Mapping[str, Any]) -> str:
    """Replace each line of shared names in a numpydoc docstring by their full entries."""

    def entry(name: str) -> str:
        kind, text = _SHARED[name]
        default = f", default={defaults[name]!r}".replace("'", '"') if name in defaults else ""
        return f"{name} : {kind}{default}\n{text}"

    def entries(line: re.Match[str]) -> str:
        names = line[1].split(", ")
        return "".join(map(entry, names)) if _SHARED.keys() >= set(names) else line[0]

    return _NAMES_ALONE.sub(entries, inspect.cleandoc(docstring) + "\n")
