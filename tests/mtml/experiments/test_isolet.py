import numpy as np
import pytest

from mtml import MultiTaskLMNNCV
from mtml.estimators.euclidean import EuclideanNeighbors
from mtml.experiments.preparation import prepare
from mtml.experiments.protocol import Protocol
from mtml.experiments.splits import make_split
from mtml_storage.datasets import load_dataset


@pytest.mark.slow
def test_the_default_tuning_halves_euclideans_error_on_a_tenth_of_isolet(shared_data):
    data, protocol = load_dataset("isolet", shared_data), Protocol(test_share=0.3, pca=100)
    models = EuclideanNeighbors(task_column=-1), MultiTaskLMNNCV(task_column=-1)
    errors = []
    for repeat in range(3):
        split = make_split(data, protocol, 0.1, repeat)
        train, test = prepare(data.examples[split.train], data.examples[split.test], protocol)
        fitted = [model.fit(train.with_task_column, train.labels) for model in models]
        errors.append([1 - model.score(test.with_task_column, test.labels) for model in fitted])
    euclidean, tuned = np.transpose(errors)
    print(f"Euclidean {euclidean.round(4)}, MultiTaskLMNNCV {tuned.round(4)}")
    assert (tuned < euclidean / 2).all()
