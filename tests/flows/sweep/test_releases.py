"""Which runs of the release before are added to. Its own stores are in tests/release."""

from dataclasses import replace

import numpy as np
import pytest

from mtml_flows.sweep.record import new_record
from mtml_flows.sweep.releases import changes_since

BOTH = {"gamma": 10, "gamma0": 10}


def reasons(stand_in, data=None, **keys):
    new = new_record(stand_in.experiment(**keys), {"blobs": data or stand_in.blobs()}, None)
    released = {key: value for key, value in new.items() if key != "results_version"}
    return list(changes_since(released | {"format_version": 2}, new))


@pytest.mark.parametrize(
    "keys",
    [
        {"methods": ["euclidean", "single_task", "lda", "rbf_svm"]},
        {"parameters": BOTH},
        {"protocol": {"tuning": "cv"}},
    ],
)
def test_cells_that_rest_on_no_changed_default_hold(stand_in, keys):
    assert reasons(stand_in, **keys) == []


@pytest.mark.parametrize("method", ["von_neumann", "frobenius", "mtlmnn", "pairs"])
def test_a_weight_at_its_default_has_changed(stand_in, method):
    (reason,) = reasons(stand_in, methods=[method], parameters={"gamma": 10})
    assert reason == f"in which {method} had other defaults for gamma0"


def test_a_pooled_method_has_changed_whatever_its_weights(stand_in):
    (reason,) = reasons(stand_in, methods=["von_neumann_pooled"], parameters=BOTH)
    assert reason.endswith("judged by another rule whether the tasks share their classes")


def test_copies_of_a_row_change_the_splits_unless_a_group_joined_them(stand_in):
    data = stand_in.blobs()
    twice = replace(data, X=np.repeat(data.X[::2], 2, axis=0), y=np.repeat(data.y[::2], 2))
    assert "copies of a row" in reasons(stand_in, twice, parameters=BOTH)[0]
    joined = replace(twice, groups=np.arange(len(data.X)) // 2)
    assert reasons(stand_in, joined, parameters=BOTH) == []
