"""The multi-task paper's five benchmarks, as experiments."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from mtml.exceptions import InputError
from mtml.experiments.protocol import Protocol
from mtml_flows.experiment import Experiment

REPEATS = 10
QUICK_REPEATS = 3
QUICK_RATIOS = 2
# Tuning by "holdout" needs fixed test rows. Letters and USPS have none of their own.
HOLDOUT_TEST_SHARE = 0.5

WITHIN_TASK = ("euclidean", "single_task", "mtlmnn", "frobenius", "von_neumann")
ALL_TEN = (
    *("euclidean", "single_task", "unique_task", "mtlmnn", "frobenius", "von_neumann"),
    *("unique_task_pooled", "mtlmnn_pooled", "frobenius_pooled", "von_neumann_pooled"),
)
PLAIN = ("logistic", "lda", "whitened")
PLAIN_POOLED = tuple(f"{name}_pooled" for name in PLAIN)

_PAPER = Protocol(tuning="cv", tuning_folds=5, tune_loss=True)


@dataclass(frozen=True)
class Benchmark:
    """What the paper fixes for a benchmark, and our choice where it is silent."""

    datasets: tuple[str, ...]
    ratios: tuple[float, ...]
    protocol: Protocol
    methods: tuple[str, ...] = WITHIN_TASK + PLAIN
    has_test_rows: bool = True


_TENTHS = (0.1, 0.2, 0.3, 0.4, 0.5)
_FEW = (0.01, 0.03, 0.05, 0.07, 0.09)
_COIL = ("coil-14-15", "coil-16-18", "coil-32-34", "coil-35-36", "coil-73-74")
BENCHMARKS = {
    "vowel": Benchmark(("vowel",), _TENTHS, _PAPER, ALL_TEN + PLAIN + PLAIN_POOLED),
    "letters": Benchmark(("letters",), _FEW, replace(_PAPER, pca=64), has_test_rows=False),
    "usps": Benchmark(("usps",), _FEW, replace(_PAPER, pca=64), has_test_rows=False),
    "coil": Benchmark(_COIL, _TENTHS, _PAPER),
    "isolet": Benchmark(
        ("isolet",),
        _TENTHS,
        replace(_PAPER, tuning="holdout", test_share=0.3, pca=100),
        ALL_TEN + PLAIN + PLAIN_POOLED,
    ),
}


def experiment(
    name: str,
    *,
    data_dir: str | None = None,
    quick: bool = False,
    tuning: str | None = None,
    tuning_folds: int | None = None,
    ratios: Sequence[float] | None = None,
    repeats: int | None = None,
    methods: Sequence[str] | None = None,
) -> Experiment:
    """A benchmark as the paper ran it, or with the given parts replaced."""
    benchmark = BENCHMARKS[name]
    protocol = _protocol(name, tuning or benchmark.protocol.tuning, quick)
    if tuning_folds is not None:
        protocol = replace(protocol, tuning_folds=tuning_folds)
    usual_repeats = QUICK_REPEATS if quick else REPEATS
    return Experiment(
        name=name,
        data={"names": list(benchmark.datasets), "dir": data_dir},
        methods=list(methods or benchmark.methods),
        ratios=list(ratios or benchmark.ratios[: QUICK_RATIOS if quick else None]),
        repeats=usual_repeats if repeats is None else repeats,
        protocol=protocol,
    )


def _protocol(name: str, tuning: str, quick: bool) -> Protocol:
    benchmark = BENCHMARKS[name]
    changes: dict[str, Any] = {"tuning": tuning}
    if tuning == "resplit" and benchmark.has_test_rows:
        raise InputError(f"the paper tunes by 'resplit' only on letters and usps, not on {name}")
    if tuning == "holdout" and not benchmark.has_test_rows:
        changes["test_share"] = HOLDOUT_TEST_SHARE
    if quick:
        changes |= {"quick": True, "tuning_folds": 3 if tuning == "cv" else 1}
    return replace(benchmark.protocol, **changes)
