"""What each metric of the default classifier buys: its error without that one, over that with all.

    python benchmarks/members.py --data-dir DIR

Each split is fitted once. Leaving a metric out sets the weights of its members to 0, so the other
members are not weighed again, and cannot make up for it as they would in a new fit.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mtml import MultiTaskClassifier
from mtml.data.examples import codes, positions_by
from mtml.ensemble.member import LEARNED, Member, by_metric
from mtml.experiments.dataset import Dataset
from mtml.experiments.preparation import prepare
from mtml.experiments.protocol import Protocol
from mtml.experiments.splits import make_split
from mtml.selection.scores import row_weights
from mtml_flows.benchmarks import few_rows
from mtml_storage.datasets import load_dataset

MOST_TESTED = 1000


class Problem(NamedTuple):
    kind: str
    data: Dataset
    protocol: Protocol
    size: float


def problems(data_dir: str) -> Iterator[Problem]:
    experiment = few_rows.experiment(data_dir=data_dir)
    for name in experiment.data.names:
        data, [size] = load_dataset(name, data_dir), experiment.sizes_for(name)
        protocol = replace(experiment.protocol_for(name), standardize=False)
        yield Problem("few rows", data, protocol, size)
        if not data.label_compatible:
            # The same names for classes that have nothing to do with each other.
            labels = np.empty(len(data.y), int)
            for _, own in positions_by(data.task_codes):
                labels[own] = codes(data.label_codes[own])
            yield Problem("unrelated", replace(data, y=labels), protocol, size)


def errors(problem: Problem, repeat: int) -> dict[str, float]:
    _, data, protocol, size = problem
    split = make_split(data, protocol, size, repeat)
    tested = np.sort(np.random.default_rng(repeat).permutation(split.test)[:MOST_TESTED])
    train, test = prepare(data.examples[split.train], data.examples[tested], protocol)
    balanced = protocol.scoring == "balanced_accuracy"
    model = MultiTaskClassifier(task_column=-1, class_weight="balanced" if balanced else None)
    whole: Any = model.fit(train.with_task_column, train.labels, train.groups).rule_
    weights = row_weights(test.tasks, test.labels, balanced=balanced)

    def error(is_kept: Callable[[Member], bool]) -> float:
        members = [m if is_kept(m) else replace(m, weight=0.0) for m in whole.members]
        model.rule_ = replace(whole, members=tuple(members))
        return float(weights @ (model.predict(test.with_task_column) != test.labels))

    heaviest = max(whole.members, key=lambda member: member.weight)
    found = {"none": error(lambda _: True)}
    for name in by_metric(whole.members):
        title = "von Neumann" if name == LEARNED else name
        found[title] = error(lambda member, name=name: member.metric != name)
    return found | {"all but the heaviest member": error(lambda member: member is heaviest)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", required=True)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    found = {}
    for problem in problems(args.data_dir):
        means = pd.DataFrame([errors(problem, repeat) for repeat in range(args.repeats)]).mean()
        found[problem.kind, problem.data.name] = means / means["none"]
    ratios = pd.DataFrame(found).fillna(1.0).drop(index="none")
    table = np.exp(np.log(ratios).T.groupby(level=0).mean().T).round(3)
    table["worst"] = ratios.max(axis=1).round(2)
    table["on"] = [", ".join(names) for names in ratios.idxmax(axis=1)]
    print(table.to_string())


if __name__ == "__main__":
    main()
