"""The spline paper's two comparisons on seven UCI data sets, as an experiment."""

from mtml.exceptions import InputError
from mtml.experiments.protocol import Protocol
from mtml_flows.experiment import Experiment

DATASETS = ("iris", "wine", "breast-cancer", "pima", "liver", "sonar", "ionosphere")
NEAREST_NEIGHBOR = ("euclidean", "single_task", "itml", "nca", "gb_lmnn", "plml", "tml_nn")
SVM = ("linear_svm", "rbf_svm", "tml_svm", "kernel_tml_svm")
FOLDS = 3
REPEATS = 100
QUICK_REPEATS = 1
ANCHOR_SHARE = 0.3


def experiment(
    *, quick: bool = False, repeats: int | None = None, data_dir: str | None = None
) -> Experiment:
    """`repeats` random 3-fold splits of each data set. Every fold is tested once."""
    if repeats is None:
        repeats = QUICK_REPEATS if quick else REPEATS
    if repeats < 1:
        raise InputError(f"--repeats must be at least 1, not {repeats}")
    return Experiment(
        name="tml",
        data={"names": list(DATASETS), "dir": data_dir},
        methods=[*NEAREST_NEIGHBOR, *SVM],
        repeats=FOLDS * repeats,
        protocol=Protocol(
            folds=FOLDS, tuning="cv", tuning_folds=FOLDS, quick=quick, standardize=True
        ),
        method_parameters={
            name: {"n_anchors": ANCHOR_SHARE} for name in ("tml_nn", "tml_svm", "kernel_tml_svm")
        },
    )
