import numpy as np
import pytest

from mtml import MultiTaskLMNNCV
from mtml.baselines.neighbors import EuclideanNeighbors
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
        train, test = prepare(data, protocol, make_split(data, protocol, 0.1, repeat))
        errors.append([1 - m.fit(train.X, train.y).score(test.X, test.y) for m in models])
    euclidean, tuned = np.transpose(errors)
    print(f"Euclidean {euclidean.round(4)}, MultiTaskLMNNCV {tuned.round(4)}")
    assert (tuned < euclidean / 2).all()
