"""Ten real problems with few labelled rows, and the ten classifiers a user would try instead."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC

from mtml_flows.experiment import Experiment
from mtml_flows.report.results import FEW_ROWS, REFERENCES
from mtml_storage.datasets import load_dataset
from mtml_storage.datasets.files import NoDownloadError

REPEATS, QUICK_REPEATS = 10, 3
# Columns in units of their own are standardised; pixels, spectra and embeddings are not.
PROBLEMS: dict[str, dict[str, Any]] = {
    "vowel-speakers": {"rows_per_task": 55},
    "isolet": {"rows_per_task": 78},
    "usps": {"rows_per_task": 20},
    "letter-pairs": {"rows_per_task": 30},
    "clinc": {"rows_per_task": 45},
    "landmine": {"rows_per_task": 30, "standardize": True, "scoring": "balanced_accuracy"},
    "heart": {"rows_per_task": 25, "standardize": True},
    "school": {"rows_per_task": 12, "standardize": True},
    "gas-drift": {"rows_per_task": 24, "standardize": True},
    "penguins": {"rows_per_task": 10, "standardize": True},
}


class OneScale(TransformerMixin, BaseEstimator):
    """Centres the columns, and divides all by one number, so that a rival's grid fits any data.

    Their variances then have the mean 1, or with `in_sum` that sum.
    """

    def __init__(self, in_sum: bool = False) -> None:
        self.in_sum = in_sum

    def fit(self, X: np.ndarray, y: Any = None) -> Self:
        self.mean_, variances = X.mean(axis=0), X.var(axis=0)
        self.scale_ = np.sqrt(variances.sum() if self.in_sum else variances.mean()) or 1.0
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        return (X - self.mean_) / self.scale_


def rivals() -> dict[str, dict[str, Any]]:
    """Five of scikit-learn's classifiers, each for every task alone and for all together.

    Only together are there rows enough to tune on.
    """
    logistic = LogisticRegression(max_iter=300)
    strengths = [1.0, 0.1, 10.0, 0.01]
    # scikit-learn 1.10 deprecates C in favour of its inverse.
    penalty = (
        {"alpha": [1 / C for C in strengths]} if hasattr(logistic, "alpha") else {"C": strengths}
    )
    weighted = {"fit__class_weight": "balanced"}
    kinds: dict[str, tuple[Any, dict[str, Any], dict[str, Any]]] = {
        "1-NN": (KNeighborsClassifier(1), {}, {}),
        "logistic": (Pipeline([("scale", OneScale()), ("fit", logistic)]), weighted, penalty),
        # The one problem that is scored by balanced error has two classes.
        "LDA": (LinearDiscriminantAnalysis("lsqr", "auto"), {"priors": [0.5, 0.5]}, {}),
        "SVM": (
            Pipeline([("scale", OneScale(in_sum=True)), ("fit", SVC(C=10, gamma=1.0))]),
            weighted,
            {"C": [3.0, 30.0, 0.3], "gamma": [1.0, 0.3, 3.0]},
        ),
        "forest": (RandomForestClassifier(), {"class_weight": "balanced"}, {}),
    }
    sections = {}
    for name, (estimator, when_balanced, grid) in kinds.items():
        sections[name] = alone = {"class": estimator, "when_balanced": when_balanced}
        sections[f"{name} pooled"] = alone | {
            "tasks": "pooled" if name == "1-NN" else "indicator",
            "tune": {f"fit__{key}": values for key, values in grid.items()},
        }
    return sections


def experiment(
    *,
    quick: bool = False,
    repeats: int | None = None,
    data_dir: str | None = None,
    methods: Sequence[str] | None = None,
    note: Callable[[str], None] = lambda text: None,
) -> Experiment:
    """`methods` take the place of our default, and the rivals always run."""
    problems = dict(PROBLEMS)
    try:
        load_dataset("clinc", data_dir)
    except NoDownloadError as error:
        note(f"note: skipped clinc, since {error}")
        problems.pop("clinc")
    return Experiment(
        name=FEW_ROWS,
        data={"names": list(problems), "dir": data_dir},
        methods=list(methods or REFERENCES[:1]),
        estimators=rivals(),
        partly_scored=["SVM", "SVM pooled"],
        rows_per_task=min(keys["rows_per_task"] for keys in problems.values()),
        by_dataset=problems,
        repeats=(QUICK_REPEATS if quick else REPEATS) if repeats is None else repeats,
        protocol={
            "tuning": "cv",
            "tuning_folds": 3,
            "scores": ["neg_log_loss", "neg_balanced_log_loss"],
        },
    )
