"""An export names nobody: all that it holds is searched for what was planted in the table."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

from mtml import InputError, MultiTaskClassifier, MultiTaskLMNN, Preprocessor
from mtml_flows.cli import main
from mtml_storage import load_model, save_model
from mtml_storage.models import metric_only
from mtml_storage.store.whole import read_store

# The paper's model with the default's kind of rule: it keeps class means, and is quick to fit.
QUICK = "--method von_neumann --gamma 1 --gamma0 1 --param rule=prototypes"


def visits(people=24, seed=0):
    """Three rows for each patient, whose ward tells much about the diagnosis."""
    rng, who = np.random.default_rng(seed), np.arange(3 * people) // 3
    is_ill = who // 2 % 2
    return pd.DataFrame(
        {
            "patient": [f"Person {number:02}" for number in who],
            "site": np.where(who % 2, "north", "south"),
            "y": np.where(is_ill, "ill", "well"),
            "level": 50 + 3 * rng.normal(size=len(who)) + 5 * is_ill,
            "dose": np.exp(2 * rng.normal(size=len(who))),
            "ward": np.where((who % 8 == 2) | (who % 8 == 3) | (who == 0), "east", "west"),
        }
    )


@pytest.fixture
def export(tmp_path, monkeypatch, capsys):
    """Fits a table and exports the model. Gives the refusal, or else None."""
    monkeypatch.chdir(tmp_path)

    def run(table, flags=QUICK):
        table.to_csv("t.csv", index=False)
        fit = f"fit t.csv --label y --task site --group patient --out m.zarr --force {flags}"
        assert main(fit.split()) == 0, capsys.readouterr().err
        capsys.readouterr()
        code = main(["export", "m.zarr", "--out", "e.zarr", "--force"])
        return capsys.readouterr().err if code else None

    return run


def contents(store):
    """All the text and all the numbers in a store, wherever they are."""
    stored, numbers = read_store(store, "model"), []
    texts = [json.dumps(stored.attributes)]
    for array in stored.arrays.values():
        if array.dtype == object:
            texts += array.ravel().tolist()
        else:
            numbers += array.ravel().tolist()
    for document in (texts[0], stored.arrays["state/tree"].item()):
        json.loads(document, parse_float=lambda text: numbers.append(float(text)))
    return " ".join(texts), np.array(numbers, dtype=float)


def private_numbers(values):
    """Each value, the quantiles and the spreads between them, raw and standardised."""
    found = []
    for scaled in (values, (values - values.mean()) / values.std()):
        low, middle, high = np.quantile(scaled, [0.25, 0.5, 0.75])
        found += [*scaled, *np.quantile(scaled, np.linspace(0, 1, 101)), high - low]
        found.append(np.median(abs(scaled - middle)))
    return np.array(found)


@pytest.mark.parametrize(
    "flags",
    [
        QUICK,
        f"{QUICK} --no-standardize --center-tasks",
        f"{QUICK} --pca 2",
        "--method euclidean",
        *(
            pytest.param(flags, marks=pytest.mark.slow)
            for flags in ("", "--no-standardize", "--goal search", "--method itml", "--method lfda")
        ),
    ],
)
def test_no_value_or_quantile_is_anywhere_in_an_export(export, flags):
    table = visits()
    assert export(table, flags) is None
    private = np.concatenate([private_numbers(table[name].values) for name in ("level", "dose")])
    for store, is_private in (("m.zarr", True), ("e.zarr", False)):
        text, numbers = contents(store)
        assert ("Person" in text) == is_private
        assert np.isclose(numbers[:, None], private, rtol=1e-10, atol=0).any() == is_private
    np.testing.assert_array_equal(*(load_model(s).transform(table) for s in ("m.zarr", "e.zarr")))
    assert main(["export", "e.zarr", "--out", "again.zarr"]) == 0


def class_means(store):
    """In the preprocessed features, as whoever receives the store can work them out."""
    model = load_model(store)
    rules = [member.rule for member in model.rule_.members]
    means = [rule.pooled for rule in rules if np.size(getattr(rule, "pooled", ()))]
    if not means:
        return None
    common = model.estimator.transform(
        np.c_[np.eye(means[0].shape[1]), [0] * means[0].shape[1]], common=True
    )
    return np.linalg.solve(common.T, means[0].T).T


def test_class_means_show_amounts_and_no_category(export):
    table = visits()
    table["smokes"] = (table["ward"] == "east").astype(int)[::-1].values
    table["weight"] = (table["dose"] ** 0.1).where((table["y"] == "well") | (table.index == 6))
    assert export(table, f"{QUICK} --as-is weight") is None
    names = load_model("m.zarr").schema.feature_names
    full, shared = (pd.DataFrame(class_means(s), columns=names) for s in ("m.zarr", "e.zarr"))
    hidden = ["ward=west", "smokes", "weight"]
    assert (abs(full[hidden].diff().iloc[1]) > 1e-3).all()
    np.testing.assert_allclose(shared[hidden].diff().iloc[1], 0, atol=1e-9)
    np.testing.assert_allclose(shared[["level", "dose"]], full[["level", "dose"]], atol=1e-9)


def test_principal_components_of_categories_get_no_class_means(export):
    for ignored, has_means in (("", False), ("--ignore ward", True)):
        assert export(visits(), f"{QUICK} --pca 2 {ignored}") is None
        assert (class_means("e.zarr") is not None) == has_means


@pytest.mark.parametrize("flags", ["", "--pca 2"])
@pytest.mark.parametrize(
    ("rare", "others"),
    [("Ann", ["Bo"]), ("Cy", ["Bo"]), ("Ann", ["Bo", "Cy"]), (48213.7, [np.nan])],
    ids=["first of two", "second of two", "one of three", "a value"],
)
def test_four_patients_are_too_few_and_five_enough(export, flags, rare, others):
    """Either way they have twelve rows or more."""
    table = visits()
    for patients in (4, 5):
        usual = pd.Series(np.resize(others, len(table)))
        table["extra"] = usual.mask(table.index < 3 * patients, rare)
        refusal = export(table, f"--method euclidean {flags}")
        assert refusal is None if patients == 5 else "'extra'" in refusal


def test_a_tasks_mean_of_few_patients_is_refused(export):
    table = visits()
    table["dose"] = table["dose"].where((table["site"] == "north") | (table.index < 12))
    assert export(table, "--method euclidean") is None
    refusal = export(table, "--method euclidean --center-tasks")
    assert "'south'" in refusal and "'dose'" in refusal


def test_patients_who_are_tasks_are_not_named(export):
    table = visits().assign(y=["ill", "ill", "well"] * 24)
    assert "'patient'" in export(table, "--method euclidean --task patient --ignore site")


@pytest.mark.parametrize("rule", ["votes", "prototypes"])
@pytest.mark.parametrize("n_common", [0, 30])
def test_classes_that_are_people_are_not_named(tmp_path, rule, n_common):
    table = visits(12)
    y = table["patient"].mask(table.index < n_common, "everybody")
    X = table[["site", "level", "dose"]]
    model = MultiTaskLMNN(task_column="site", gamma=1, gamma0=1, rule=rule).fit(X, y)
    save_model(metric_only(model), tmp_path / "e.zarr")
    assert "Person" not in contents(tmp_path / "e.zarr")[0]
    new = visits(seed=1).assign(site="west")
    grown = load_model(tmp_path / "e.zarr").add_task(new[list(X)][:36], new["y"][:36])
    assert grown.score(new[list(X)][36:], new["y"][36:]) > 0.6


@pytest.mark.parametrize("pca", [None, 2])
def test_a_pipeline_follows_the_same_rules(pca):
    def fitted(table):
        steps = Preprocessor(task_column="site", pca=pca).set_output(transform="pandas")
        model = MultiTaskLMNN(task_column="site", gamma=1, gamma0=1, rule="prototypes")
        return make_pipeline(steps, model).fit(table.drop(columns=["patient", "y"]), table["y"])

    table = visits()
    assert not metric_only(fitted(table))[-1].rule_.unknown_task_weights.any()
    assert metric_only(fitted(table.drop(columns="ward")))[-1].rule_.unknown_task_weights.any()
    is_rare = table.index < 4
    for extra in (np.where(is_rare, "Ann", "Bo"), table["dose"].where(is_rare)):
        with pytest.raises(InputError, match="'extra'"):
            metric_only(fitted(table.assign(extra=extra)))


@pytest.mark.slow
def test_a_pipeline_counts_the_groups_that_its_estimator_was_given():
    table = visits()
    X = table[["site", "level"]].assign(extra=np.where(table.index < 12, "Ann", "Bo"))
    steps = Preprocessor(task_column="site").set_output(transform="pandas")
    pipeline = make_pipeline(steps, MultiTaskClassifier(task_column="site"))
    pipeline.fit(X, table["y"], multitaskclassifier__groups=table["patient"])
    with pytest.raises(InputError, match="'extra'"):
        metric_only(pipeline)


def test_a_model_that_recorded_no_support_is_judged_by_its_rows(export):
    """As those of formats 1 and 2 are."""
    table, is_rare = visits(), np.arange(72) < 12
    for extra in (None, np.where(is_rare, "Ann", "Bo"), np.where(np.arange(72) == 5, 7.5, np.nan)):
        export(table if extra is None else table.assign(extra=extra), "--method euclidean")
        model = load_model("m.zarr")
        model.support = model.preprocessor.n_values_ = None
        if extra is None:
            assert metric_only(model).origins is None
        else:
            with pytest.raises(InputError, match="'extra'"):
                metric_only(model)
