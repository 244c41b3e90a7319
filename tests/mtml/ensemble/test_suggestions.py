import numpy as np
import pytest

from mtml import MultiTaskClassifier, MultiTaskLMNN
from mtml.decisions import suggestions
from mtml.decisions.suggestions import typical_rows
from mtml.exceptions import InputError


def clumps(centres, size, seed=0):
    noise = np.random.default_rng(seed).normal(size=(len(centres) * size, 2))
    return np.repeat(centres, size, axis=0) + 0.1 * noise


def test_suggestions_are_uncertain_and_unlike_each_other():
    X, y = clumps([(-3, -3), (-3, 3), (3, -3), (3, 3)], 5), np.repeat([0, 1], 10)
    # Many rows are sure, and two small clumps lie on the border.
    pool = np.vstack([clumps([(0, -3), (0, 3)], 10), clumps([(-3, 3), (3, -3)], 100)])
    chosen = MultiTaskClassifier().fit(X, y).suggest(pool, 2)
    assert sorted(chosen // 10) == [0, 1]


def test_a_model_with_one_voter_suggests_rows_of_every_clump():
    X, y = clumps([(-3, 0), (3, 0)], 5), np.repeat([0, 1], 5)
    chosen = MultiTaskLMNN().fit(X, y).suggest(clumps([(-9, 0), (0, 0), (9, 0)], 10), 3)
    assert sorted(chosen // 10) == [0, 1, 2]


@pytest.mark.parametrize("most", [20_000, 100])
def test_typical_rows_stand_for_the_clumps_the_largest_first(most, monkeypatch):
    monkeypatch.setattr(suggestions, "MOST_ROWS", most)
    rows = clumps([(9, 9), (0, 9), (0, 9), (0, 9), (0, 0), (0, 0)], 50)
    assert rows[typical_rows(rows, 3)].round().tolist() == [[0, 9], [0, 0], [9, 9]]


def test_copies_come_last_and_no_position_comes_twice():
    rows = np.array([[1.0], [1.0], [2.0], [1.0], [3.0]])
    assert sorted(rows[typical_rows(rows, 3), 0]) == [1, 2, 3]
    assert sorted(typical_rows(rows, 99)) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("n", [0, -1, 2.5, True, "3"])
def test_n_is_a_count(n):
    with pytest.raises(InputError, match="whole number"):
        typical_rows(np.eye(3), n)
