"""Tell from the size of the training rows alone that a method will refuse them.

A comparison asks this of every method before it fits any, so that nobody waits for a refusal.
"""

from typing import Any

import numpy as np

from mtml.baselines.gb_lmnn import GBLMNN
from mtml.baselines.itml import ITML
from mtml.baselines.mmc import MMC
from mtml.baselines.nca import NCA
from mtml.baselines.neighbors import UniqueTaskLMNN
from mtml.baselines.plml import PLML
from mtml.baselines.taskwise import TaskWise
from mtml.data.examples import Examples
from mtml.estimators.closed import LFDA, RCA
from mtml.estimators.one_against_one import OneAgainstOne
from mtml.estimators.regressor import MultiTaskRegressor
from mtml.estimators.search_metric import SearchMetric
from mtml.estimators.solved import SolvedClassifier
from mtml.experiments.preparation import make_preprocessor, prepared
from mtml.experiments.protocol import Protocol
from mtml.numerics.limits import MOST_DIMENSIONS, check_size
from mtml.splines.tml_nn import TMLNN

# These work in the span of the rows, so with few rows they take more features.
_IN_THE_ROWS_SPAN = (SolvedClassifier, TMLNN, UniqueTaskLMNN)
_ON_ALL_FEATURES = (GBLMNN, ITML, LFDA, MMC, NCA, PLML, RCA, SearchMetric)


def prepared_width(training: Examples, protocol: Protocol) -> int:
    """How many features the methods get. It is exact wherever that could be past a limit."""
    n_rows, width = training.rows.shape
    if protocol.pca is None:
        return width
    most = min(n_rows, width) if protocol.pca < 1 else min(n_rows, width, int(protocol.pca))
    if most <= MOST_DIMENSIONS:
        return most
    preprocessor = make_preprocessor(protocol).fit(training.with_task_column)
    return prepared(training[np.arange(1)], preprocessor).rows.shape[1]


def check_limits(estimator: Any, training: Examples, width: int) -> None:
    """Raise the InputError that `fit` would, for too many features or classes."""
    if not training.n_classes:
        if isinstance(estimator, MultiTaskRegressor):
            check_size(len(training), width, n_tasks=0)
        return
    sizes = training.class_sizes
    if isinstance(estimator, TaskWise) and estimator.per_task:
        n_rows, n_classes = sizes.sum(axis=1).max(), np.count_nonzero(sizes, axis=1).max()
    else:
        n_rows, n_classes = len(training), np.count_nonzero(sizes.sum(axis=0))
    if isinstance(estimator, TaskWise):
        estimator = estimator.estimator

    # The matrices' memory is left out, since the fits may run on other machines.
    is_printed_tml = isinstance(estimator, TMLNN) and estimator.loss == "printed"
    if isinstance(estimator, _ON_ALL_FEATURES) or is_printed_tml:
        check_size(width, width, n_tasks=0)
    elif isinstance(estimator, _IN_THE_ROWS_SPAN):
        check_size(int(n_rows), width, n_tasks=0)
    elif isinstance(estimator, OneAgainstOne):
        estimator._check_class_count(int(n_classes))
