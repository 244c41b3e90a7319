"""A study of the paper's model on spoken vowels: what do gamma and gamma0 do?

Run `python vowel_study.py [DATA_DIR]`. Without a folder, the data is downloaded. It runs
vowel_study.toml, and writes the run vowel.zarr and a picture into the current folder.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import xarray as xr

from mtml_flows.experiment import load_experiment
from mtml_flows.sweep import run_experiment
from mtml_storage import open_run
from mtml_storage.datasets import credit

BASELINES = {"euclidean": ("Euclidean distance", ":"), "single_task": ("Each task alone", "--")}
COLOURS = ["#8fb4ea", "#1f5fbf", "#0b2550"]


def draw(errors: xr.DataArray) -> None:
    """One panel for each training size, with a curve over gamma for each gamma0."""
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.4), sharey=True, layout="constrained")
    for axes, ratio in zip(panels, errors.ratio.values, strict=True):
        at_size = errors.sel(ratio=ratio)
        for gamma0, colour in zip(errors.gamma0.values, COLOURS, strict=True):
            # A dict, because `method` is also an argument of xarray's `sel`.
            curve = at_size.sel({"method": "von_neumann", "gamma0": gamma0})
            axes.plot(curve.gamma, curve, "o-", color=colour, label=f"gamma0 = {gamma0:g}")
        for method, (name, style) in BASELINES.items():
            level = float(at_size.sel({"method": method}).mean())
            axes.axhline(level, color="#b0561c", linestyle=style, label=name)
        axes.set(xscale="log", title=f"Trained on {ratio:.0%} of the rows")
        axes.set_xlabel("gamma: from separate metrics to one for all")
    panels[0].set_ylabel("Error on new speakers, %")
    panels[1].legend(frameon=False)
    figure.savefig("vowel.png", dpi=130)


if __name__ == "__main__":
    plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
    data_dir = sys.argv[1] if len(sys.argv) > 1 else None
    experiment = load_experiment(Path(__file__).with_suffix(".toml"), data_dir)
    run_experiment(experiment, "vowel.zarr", workers=0)
    errors = 100 * open_run("vowel.zarr").error.mean(["repeat", "task"])
    draw(errors)
    print(errors.to_series().unstack("gamma").round(1), credit("vowel"), sep="\n\n")
