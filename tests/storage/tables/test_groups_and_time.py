"""Rows that belong together stay on one side of a split, without being asked for."""

import numpy as np
import pandas as pd
import pytest

from mtml import InputError
from mtml_storage import read_table

WHO = np.repeat(np.arange(40), 4)


def visits(seed=0, **columns):
    """Forty patients with four visits each, at two sites, with labels that are noise."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(160, 3)), columns=list("abc"))
    return frame.assign(**{"site": WHO % 2, "y": rng.choice(["ill", "well"], 40)[WHO]} | columns)


def read(frame, **options):
    return read_table(frame, label="y", task="site" if "site" in frame else None, **options)


def partition(values):
    return pd.factorize(values)[0].tolist()


def codes(prefix, numbers):
    return [f"{prefix}{number:02}" for number in numbers]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("patient_id", codes("P", WHO)),
        ("donor", codes("Person ", WHO)),
        ("mouse", WHO),
        ("pid", 7000 + 3 * WHO),
        ("Animal", WHO),
        ("USUBJID", codes("A-", WHO)),
        ("cow no", WHO),
        ("code", 1 + WHO),
        ("nhs", 4_000_000_001 + 7919 * WHO**2),
        ("earmark", codes("k", WHO)),
    ],
)
def test_an_id_that_repeats_is_the_group_also_behind_another_id(name, values):
    frame = visits(**{name: values})
    frame.insert(0, "visit_id", 1000 + np.arange(160))
    data = read(frame)
    assert (data.schema.group, partition(data.groups)) == (name, WHO.tolist())
    assert data.feature_names == ["a", "b", "c"]
    assert any(f"grouped by {name!r}" in note for note in data.notes)


@pytest.mark.parametrize("name", ["donor", "tag"])
def test_a_few_ids_are_no_categories(name):
    data = read(visits(**{name: codes("D", WHO)})[:48])
    assert (data.feature_names, partition(data.groups)) == (["a", "b", "c"], WHO[:48].tolist())


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("donor", np.resize(["living", "deceased", "living"], 160)),
        ("dog", np.arange(160) % 2),
        ("animal", np.resize(["cat", "dog", "hen", "pig", "cow", "ox", "ant"], 160)),
        ("child", np.arange(160) % 6),
        ("ward", codes("W", np.arange(160) % 9)),
    ],
)
def test_answers_kinds_and_counts_stay_features(name, values):
    data = read(visits(**{name: values}))
    assert data.groups is None and data.schema.columns[-1].name == name


def test_a_sorted_measurement_that_decides_the_label_is_no_id():
    data = read(visits(dose=WHO, y=np.where(abs(WHO - 20) < 9, "ill", "well")))
    assert data.groups is None and "dose" in data.feature_names


def test_a_patient_who_visits_several_sites_is_one_group():
    data = read(visits(patient=WHO, site=np.arange(160) % 2))
    assert partition(data.groups) == WHO.tolist()
    once_at_each = read(visits(patient=WHO, site=np.arange(160) % 4))
    assert partition(once_at_each.groups) == WHO.tolist()


@pytest.mark.parametrize("seed", range(3))
def test_numbering_that_restarts_in_each_task_names_other_patients(seed):
    assert partition(read(visits(seed, patient=1 + WHO // 2)).groups) == WHO.tolist()
    assert (
        partition(read(visits(seed, mouse=codes("M", WHO % 4), site=WHO // 4)).groups)
        == WHO.tolist()
    )
    assert read(visits(seed, patient=1 + WHO // 2)[::4]).groups is None


@pytest.mark.parametrize("options", [{}, {"group": "patient"}])
def test_a_blank_id_is_a_group_of_its_own(options):
    ids = np.where(WHO < 2, np.resize(["", "NA"], 160), codes("P", WHO))
    data = read(visits(patient=ids), **options)
    assert partition(data.groups) == [*range(8), *(WHO[8:] + 6)]


def test_an_id_that_mirrors_the_task_or_the_label_or_is_too_coarse_is_no_group():
    assert read(visits(site=WHO % 8, centre_id=100 + WHO % 8)).groups is None
    assert read(visits(y=codes("c", WHO % 7), class_id=WHO % 7)).groups is None
    coarse = visits(batch_id=np.arange(160) % 4)
    assert read(coarse).groups is None
    assert read(coarse, folds=3).schema.group == "batch_id"


def test_two_ids_that_repeat_stop_the_reading_until_the_user_chooses():
    frame = visits(patient=WHO, doctor_id=np.arange(160) % 7)
    with pytest.raises(InputError, match=r"'patient', 'doctor_id'.*--group.*--as-is"):
        read(frame)
    assert read(frame, group="doctor_id").schema.group == "doctor_id"
    assert read(frame, as_is="doctor_id").schema.group == "patient"
    assert read(frame, ignore="doctor_id").schema.group == "patient"


def test_only_the_user_makes_a_feature_of_an_id():
    frame = visits(mouse=WHO[::-1])
    for options in ({"features": "a,mouse"}, {"as_is": "mouse"}):
        data = read(frame, **options)
        assert data.groups is None and "mouse" in data.feature_names
    for options in ({"features": "a,b"}, {"ignore": "mouse"}):
        assert read(frame, **options).schema.group == "mouse"


DAYS = pd.date_range("2020-01-01", periods=300)
FIFTHS = np.arange(300) // 60


def sensors(seed=0, run=20, **columns):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(300, 3)).cumsum(axis=0), columns=list("abc"))
    labels = np.repeat(rng.permutation(np.resize(["p", "q"], 300 // run)), run)
    return frame.assign(**{"y": labels} | columns)


@pytest.mark.parametrize(
    "columns",
    [
        {"date": DAYS},
        {"seen": DAYS.strftime("%d.%m.%Y")},
        {"seen": DAYS.strftime("%m/%d/%Y")},
        {"seen": DAYS.strftime("%d %b %Y")},
        {"date": DAYS.strftime("%Y%m%d").astype(int)},
        {"timestamp": 1_600_000_000 + 3600 * np.arange(300)},
        {
            "day": "2020-01-01",
            "at": pd.date_range("2020", periods=300, freq="min").strftime("%H:%M"),
        },
    ],
    ids=lambda columns: str(list(columns.values())[-1][0]),
)
def test_labels_in_runs_over_dates_give_contiguous_blocks(columns):
    frame = sensors(**columns).sample(frac=1, random_state=0)
    assert partition(read(frame).groups) == partition(FIFTHS[frame.index])


def test_blocks_are_cut_without_the_labels_and_in_each_task():
    for seed, run in enumerate([3, 10, 30]):
        assert partition(read(sensors(seed, run, date=DAYS)).groups) == FIFTHS.tolist()
    one_after_the_other = sensors(run=10, date=DAYS, site=np.arange(300) // 150)
    assert partition(read(one_after_the_other).groups) == (np.arange(300) % 150 // 30).tolist()
    assert len(set(read(sensors(date=DAYS), folds=10).groups)) == 10


def test_dates_without_runs_change_nothing():
    assert read(sensors(run=1, date=DAYS)).groups is None
    assert read(sensors(run=1, date=DAYS[FIFTHS]).sort_values("y")).groups is None
    assert read(sensors(date=DAYS), as_is="date").groups is None
    assert read(sensors(run=150, date_of_birth=DAYS)).groups is None
    assert partition(read(visits(patient=WHO, date=DAYS[:160])).groups) == WHO.tolist()


def test_a_class_in_one_block_stops_the_reading():
    frame = sensors(date=DAYS)
    frame.loc[70:90, "y"] = "fault"
    with pytest.raises(InputError, match=r"class 'fault' lies in one block.*--as-is 'date'"):
        read(frame)


def test_blocks_keep_patients_whole():
    patients = np.arange(300) // 7
    data = read(sensors(date=DAYS, patient=patients, y=np.array(["p", "q"])[patients // 6 % 2]))
    assert pd.Series(data.groups).groupby(patients).nunique().max() == 1
    assert len(set(data.groups)) == 5 and partition(data.people) == patients.tolist()


def test_ids_that_span_the_runs_need_a_choice():
    frame = sensors(date=DAYS, machine_id=np.arange(300) % 6)
    with pytest.raises(InputError, match=r"--group 'machine_id'.*--as-is 'machine_id'"):
        read(frame)
    assert len(set(read(frame, group="machine_id").groups)) == 6
    assert partition(read(frame, as_is="machine_id").groups) == FIFTHS.tolist()
