"""The checks of new rows also serve the models that a release stored."""

import runpy
import tarfile
from pathlib import Path

import numpy as np
import pytest

from mtml import InputError
from mtml_storage import load_model

HERE = Path(__file__).parent
cases = runpy.run_path(str(HERE / "cases.py"))
NEW = cases["table"](5, rows=24)


@pytest.fixture(scope="module", params=["default", "lda_pooled", "export"])
def model(request, tmp_path_factory):
    """One with its training rows, and two that hold only means and standard deviations."""
    folder, name = tmp_path_factory.mktemp("released"), f"tables/{request.param}.zarr"
    with tarfile.open(HERE / "format-2.tar.xz") as archive:
        archive.extractall(folder, [m for m in archive if m.name.startswith(name)], filter="data")
    return load_model(folder / name)


def answers(model, rows):
    return (model.predict_proba if model.method == "lda_pooled" else model.transform)(rows)


@pytest.mark.filterwarnings("ignore:filled")
def test_a_code_is_missing(model):
    with pytest.warns(UserWarning, match="-999 as missing"):
        coded = answers(model, NEW.assign(a=NEW["a"].mask(NEW.index % 5 == 0, -999)))
    empty = answers(model, NEW.assign(a=NEW["a"].mask(NEW.index % 5 == 0)))
    np.testing.assert_array_equal(coded, empty)


def test_other_units_are_refused(model):
    with pytest.raises(InputError, match="--as-is 'b'"):
        answers(model, NEW.assign(b=1.8 * NEW["b"] + 32))


def test_whole_numbers_are_not_held_to_the_old_default_of_text(model):
    assert model.numeric_labels is None


def test_the_ranges_are_those_of_the_training_table_if_the_model_holds_its_rows(model):
    if len(getattr(model, "train_rows_", ())):
        rows = cases["TRAINING"][cases["FEATURES"]]
        np.testing.assert_allclose(model.ranges[:2], [rows.min(), rows.max()])
    else:
        assert model.ranges is None
