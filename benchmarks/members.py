"""What each member of the default classifier buys: its error without that member, over that with.

    python benchmarks/members.py --data-dir DIR

Each split is fitted once with every member kept. Leaving one out only renormalises the weights.
"""

import argparse
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from mtml import MultiTaskClassifier
from mtml.data.examples import codes, positions_by
from mtml.ensemble import blend
from mtml.experiments.dataset import Dataset
from mtml.experiments.preparation import prepare
from mtml.experiments.protocol import Protocol
from mtml.experiments.splits import make_split
from mtml.selection.scores import row_weights
from mtml_flows.benchmarks import few_rows
from mtml_storage.datasets import load_dataset

OTHERS = ("wine", "breast-cancer", "pima", "liver", "sonar", "ionosphere", "digits")
OTHER_ROWS, MOST_TESTED = (40, 120), 2000


def problems(data_dir: str) -> Iterator[tuple[str, Dataset, Protocol, float]]:
    experiment = few_rows.experiment(data_dir=data_dir)
    for name in experiment.data.names:
        data, protocol = load_dataset(name, data_dir), experiment.protocol_for(name)
        [size] = experiment.sizes_for(name)
        yield "few rows", data, protocol, size
        if not data.label_compatible:
            # The same names for classes that have nothing to do with each other.
            labels = np.empty(len(data.y), int)
            for _, own in positions_by(data.task_codes):
                labels[own] = codes(data.label_codes[own])
            yield "unrelated", replace(data, y=labels), protocol, size
    for name, size in product(OTHERS, OTHER_ROWS):
        yield "others", load_dataset(name, data_dir), experiment.protocol_for("heart"), size


def errors(data: Dataset, protocol: Protocol, size: float, repeat: int) -> dict[str, float]:
    split = make_split(data, protocol, size, repeat)
    tested = np.sort(np.random.default_rng(repeat).permutation(split.test)[:MOST_TESTED])
    train, test = prepare(data, protocol, split._replace(test=tested))
    balanced = protocol.scoring == "balanced_accuracy"
    model = MultiTaskClassifier(task_column=-1, class_weight="balanced" if balanced else None)
    model.fit(train.X, train.y, None if data.groups is None else data.groups[split.train])
    whole: Any = model.rule_
    answers = {}
    for member in whole.members:
        alone = [replace(other, weight=float(other is member)) for other in whole.members]
        model.rule_ = replace(whole, members=tuple(alone), sharpness=1.0)
        answers[f"{member.metric}: {member.rule.title}"] = member.weight * model.predict_proba(
            test.X
        )
    weights = row_weights(test.task, test.y, balanced=balanced)

    def error(*left_out: str) -> float:
        total = sum(answer for name, answer in answers.items() if name not in left_out)
        return weights @ (model.classes_[total.argmax(axis=1)] != test.y)

    heaviest = max(answers, key=lambda name: answers[name].sum())
    return {
        "none": error(),
        **{name: error(name) for name in answers},
        "all on the gradient metric": error(*(n for n in answers if n.startswith("gradient"))),
        "all but the von Neumann metric's": error(
            *(n for n in answers if not n.startswith(blend.LEARNED))
        ),
        "all but the best on held-out rows": error(*(answers.keys() - {heaviest})),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", required=True)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    blend.LEAST_WEIGHT = 0.0
    found = {}
    for kind, data, protocol, size in problems(args.data_dir):
        # The other problems are small, so their errors need more repeats to settle.
        repeats = range(args.repeats * (3 if kind == "others" else 1))
        means = pd.DataFrame([errors(data, protocol, size, repeat) for repeat in repeats]).mean()
        found[kind, f"{data.name} {size:g}"] = means / means["none"]
    ratios = pd.DataFrame(found).fillna(1.0).drop(index="none")
    table = np.exp(np.log(ratios).T.groupby(level=0).mean().T).round(3)
    table["worst"] = ratios.max(axis=1).round(2)
    table["on"] = [", ".join(names) for names in ratios.idxmax(axis=1)]
    print(table.to_string())


if __name__ == "__main__":
    main()
