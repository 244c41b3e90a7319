"""Four hospitals with few diagnosed patients each: does learning together help?

Run `python four_hospitals.py [DATA_DIR]`. Without a folder, the data is downloaded. It writes
heart.csv, the run hospitals.zarr and two pictures into the current folder. Then it turns one
model's probabilities into decisions, and splits the table into heart_known.csv and heart_new.csv.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

from mtml import MultiTaskClassifier, Preprocessor
from mtml_flows.experiment import Experiment
from mtml_flows.sweep import run_experiment
from mtml_storage import open_run
from mtml_storage.datasets import credit, load_dataset

COLUMNS = [
    *("age", "sex", "chest_pain", "blood_pressure", "cholesterol", "blood_sugar", "ecg"),
    *("max_heart_rate", "angina", "st_depression", "st_slope", "vessels", "thallium"),
]
HOSPITALS = {
    "cleveland": "Cleveland",
    "hungarian": "Budapest",
    "switzerland": "Switzerland",
    "va": "Long Beach",
}
METHODS = {
    "logistic": ("Logistic regression, each hospital alone", "#b0561c"),
    "logistic_pooled": ("The same, all hospitals pooled", "#9a9a9a"),
    "with_column": ("The same, pooled, with the hospital as a feature", "#3f8f5f"),
    "auto": ("mtml", "#1f5fbf"),
}
WITH_COLUMN = {
    "class": "sklearn.linear_model:LogisticRegression",
    "tasks": "indicator",
    "tune": {"C": [0.01, 0.1, 1, 10]},
}


def write_table(data_dir: str | None) -> pd.DataFrame:
    """Save the patients as an ordinary table, with a column for the hospital."""
    heart = load_dataset("heart", data_dir)
    patients = pd.DataFrame(heart.X, columns=COLUMNS)
    patients["hospital"] = pd.Series(heart.task).map(HOSPITALS)
    patients["disease"] = heart.y
    patients.to_csv("heart.csv", index=False)
    return patients


def measure_errors() -> pd.Series:
    """Train on a few patients of each hospital, and test on the others. The errors are in %."""
    experiment = Experiment(
        data={"table": "heart.csv", "label": "disease", "task": "hospital"},
        methods=list(METHODS),
        estimators={"with_column": WITH_COLUMN},
        rows_per_task=[6, 12, 25, 50],
        repeats=10,
        protocol={"standardize": True, "tuning": "fit"},
    )
    run_experiment(experiment, "hospitals.zarr", workers=0)
    return 100 * open_run("hospitals.zarr").error.to_series()


def summarise(errors: pd.Series, by: list[str]) -> pd.DataFrame:
    """The mean error, and the half width of its 95% interval over the repeats."""
    repeats = errors.groupby([*by, "repeat"]).mean().groupby(by)
    half_width = repeats.sem() * stats.t.ppf(0.975, repeats.count() - 1)
    return pd.DataFrame({"error": repeats.mean(), "half_width": half_width})


def draw_overview(patients: pd.DataFrame, by_size: pd.DataFrame) -> None:
    figure, (left, right) = plt.subplots(
        1, 2, figsize=(9, 3.2), width_ratios=[2, 3], layout="constrained"
    )
    is_ill = patients["disease"] == "present"
    shares = 100 * is_ill.groupby(patients["hospital"]).mean().sort_values()
    left.bar_label(left.barh(shares.index, shares, color="#b9c4d4"), fmt="%.0f%%", padding=3)
    left.set(title="The hospitals differ", xlabel="Patients with heart disease, %", xlim=(0, 110))
    for method, (name, colour) in METHODS.items():
        curve = by_size.loc[method]
        low, high = curve.error - curve.half_width, curve.error + curve.half_width
        right.plot(curve.index, curve.error, "o-", color=colour, label=name)
        right.fill_between(curve.index, low, high, color=colour, alpha=0.12, linewidth=0)
    right.set(title="Learning together needs fewer labels", xscale="log")
    right.set(xlabel="Diagnosed patients per hospital", ylabel="Error on other patients, %")
    right.set_xticks(curve.index, curve.index)
    right.minorticks_off()
    right.legend(frameon=False, fontsize="small", loc="upper right")
    figure.savefig("hospitals.png", dpi=130)


def draw_hospitals(by_hospital: pd.DataFrame) -> None:
    figure, axes = plt.subplots(figsize=(7, 3.2), layout="constrained")
    for offset, (method, (name, colour)) in enumerate(METHODS.items()):
        bars = by_hospital.loc[method]
        places = np.arange(len(bars)) + 0.21 * (offset - 1.5)
        axes.bar(places, bars.error, 0.19, yerr=bars.half_width, color=colour, label=name)
    axes.set_xticks(range(len(bars)), bars.index)
    axes.set(ylabel="Error, %", title="With 12 diagnosed patients per hospital", ylim=(0, 50))
    axes.legend(frameon=False, fontsize="small")
    figure.savefig("hospitals_each.png", dpi=130)


def decide(patients: pd.DataFrame) -> pd.Series:
    """Fit on 50 patients of each hospital, and count how the decisions do on the others, in %."""
    known = patients.groupby("hospital").sample(50, random_state=0)
    new = patients.drop(index=known.index)
    known.to_csv("heart_known.csv", index=False)
    new.to_csv("heart_new.csv", index=False)

    columns = [*COLUMNS, "hospital"]
    gaps = Preprocessor(task_column="hospital").fit(known[columns])
    model = MultiTaskClassifier(task_column=-1).fit(
        gaps.transform(known[columns]), known["disease"]
    )
    X, truth = gaps.transform(new[columns]), new["disease"].to_numpy(str)

    sets = model.predict_set(X, coverage=0.9)
    is_referred, is_wrong = sets.sum(axis=1) != 1, model.predict(X) != truth
    chances = model.predict_proba(X)[:, model.classes_.tolist().index("present")]
    is_flagged = chances >= model.sensitivity_threshold(0.9, positive="present")
    shares = {
        "error": is_wrong.mean(),
        "sets that hold the diagnosis": sets[model.classes_ == truth[:, None]].mean(),
        "referred": is_referred.mean(),
        "error on those not referred": is_wrong[~is_referred].mean(),
        "ill patients flagged": is_flagged[truth == "present"].mean(),
        "healthy patients flagged": is_flagged[truth != "present"].mean(),
        "rejected as unlike the others": np.mean(model.typicality(X) < 0.05),
    }
    return 100 * pd.Series(shares)


if __name__ == "__main__":
    plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
    patients = write_table(sys.argv[1] if len(sys.argv) > 1 else None)
    errors = measure_errors()
    by_size = summarise(errors, by=["method", "rows_per_task"])
    by_hospital = summarise(errors.xs(12, level="rows_per_task"), by=["method", "task"])
    draw_overview(patients, by_size)
    draw_hospitals(by_hospital)
    rates = decide(patients)
    print(by_size.round(1), by_hospital.round(1), rates.round(1), credit("heart"), sep="\n\n")
