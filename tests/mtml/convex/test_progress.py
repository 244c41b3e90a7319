from itertools import groupby

import pytest

from mtml import LMNN, MultiTaskClassifier, MultiTaskLMNN, MultiTaskLMNNCV
from mtml.solver import solving
from mtml.solver.progress import Progress

SMALL_SEARCH = MultiTaskLMNNCV(gammas=[1, 10], gamma0s=[1], cv=2, task_column=0)


def stages(model, X, y, **context):
    seen = []
    with solving(on_progress=seen.append, **context):
        model.fit(X, y)
    return {stage: list(steps) for stage, steps in groupby(seen, lambda step: step.stage)}


@pytest.mark.parametrize(("map_fits", "counts"), [(None, [0, 1, 2, 3, 4]), (map, [0, 2, 4])])
def test_tuning_counts_its_fits_and_then_the_last_one_shows(oracle, map_fits, counts):
    found = stages(SMALL_SEARCH, *oracle.blobs(), map_fits=map_fits)
    assert list(found) == ["tuning", "learning"]
    assert found["tuning"] == [Progress("tuning", done, 4) for done in counts]


@pytest.mark.parametrize("d", [3, 40])
def test_a_fit_is_done_when_its_gap_is_proven_and_not_before(oracle, d):
    model = MultiTaskLMNN(task_column=0)
    done = [step.done for step in stages(model, *oracle.blobs(n=48, d=d, tasks=8))["learning"]]
    assert done == sorted(done)
    assert (len(done), done[0], done[-1]) == (model.n_iter_ + 1, 0, 100)
    assert 0 < done[-2] < 100
    assert Progress.of_fit(2, 0.01, 1e-4).done == 50


def test_separate_tasks_and_members_are_counted(oracle):
    found = stages(LMNN(task_column=0), *oracle.blobs())
    assert [step[1:3] for step in found["learning"]] == [(0, 2), (1, 2), (2, 2)]
    last = stages(MultiTaskClassifier(task_column=0), *oracle.blobs())["members"][-1]
    assert last.done == last.total


def test_verbose_tells_the_time_left_and_no_gap_of_a_fit_without_proof(oracle, capsys, monkeypatch):
    monkeypatch.setattr("mtml.estimators.solved.PRINT_SECONDS", 0)
    model = MultiTaskLMNNCV(**SMALL_SEARCH.get_params() | {"verbose": True}).fit(*oracle.blobs())
    printed = capsys.readouterr().err
    assert printed.startswith("tuning 1/4, about ")
    assert printed.count("round") == model.n_iter_
