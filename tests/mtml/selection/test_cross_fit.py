from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict

from mtml.data.examples import UNLABELLED, Examples
from mtml.selection.cross_fit import cross_fit
from mtml.solver import solving
from mtml_storage.store.checkpoints import open_checkpoints

RNG = np.random.default_rng(0)
ROWS, TASKS, GROUPS = RNG.normal(size=(60, 3)), np.arange(60) // 20, np.arange(60) // 4
NUMBERS = Examples(ROWS, ROWS @ [1, 2, 3] + RNG.normal(size=60), TASKS, 0, 3, groups=GROUPS)
CLASSES = replace(NUMBERS, labels=np.arange(60) % 2, n_classes=2)


def ridge(training, held_out):
    return {"predicted": Ridge().fit(training.rows, training.labels).predict(held_out.rows)}


def positions(training, held_out):
    return {"trained": training.positions, "held_out": held_out.positions}


def test_a_target_that_is_a_number_gets_scikit_learns_out_of_fold_predictions():
    found = cross_fit(NUMBERS, [ridge], 5, stage="test", seed=0)
    expected = cross_val_predict(Ridge(), ROWS, NUMBERS.labels, cv=found.splits)
    np.testing.assert_allclose(found.joined("predicted"), expected[found.positions])


@pytest.mark.parametrize(("examples", "missing"), [(NUMBERS, np.nan), (CLASSES, UNLABELLED)])
def test_a_row_without_a_label_is_trained_on_unless_its_group_is_held_out(examples, missing):
    is_blank = (np.arange(60) % 4 == 0) | (GROUPS == 7)
    examples = replace(examples, labels=np.where(is_blank, missing, examples.labels))
    found = cross_fit(examples, [positions], 5, stage="test", seed=0)
    assert sorted(found.joined("held_out")) == np.flatnonzero(~is_blank).tolist()
    for fold in found.outputs[0]:
        in_other_groups = ~np.isin(GROUPS, GROUPS[fold["held_out"]])
        assert fold["trained"].tolist() == np.flatnonzero(in_other_groups).tolist()


class StopsOnce:
    """Counts its calls, and is interrupted in the fourth."""

    calls = 0

    def identity(self):
        return "ridge"

    def __call__(self, training, held_out):
        self.calls += 1
        if self.calls == 4:
            raise KeyboardInterrupt
        return ridge(training, held_out)


def test_finished_jobs_are_not_run_again(tmp_path):
    candidate = StopsOnce()
    with open_checkpoints(tmp_path / "saved.zarr", interval=0) as saved, solving(checkpoint=saved):
        with pytest.raises(KeyboardInterrupt):
            cross_fit(NUMBERS, [candidate], 5, stage="test")
        resumed = cross_fit(NUMBERS, [candidate], 5, stage="test")
        assert candidate.calls == 4 + 2
        cross_fit(NUMBERS.scaled(2.0), [candidate], 5, stage="test")
        assert candidate.calls == 4 + 2 + 5
    fresh = cross_fit(NUMBERS, [ridge], 5, stage="test")
    np.testing.assert_array_equal(resumed.joined("predicted"), fresh.joined("predicted"))
