"""What a dry run says of the work to come."""

import pytest

from mtml_flows.experiment import Experiment
from mtml_flows.sweep.estimate import count_tuning_fits, estimate
from mtml_flows.sweep.flow import Sweep


@pytest.mark.parametrize(
    "protocol", [{"tuning": "cv", "tuning_folds": 3}, {"tuning": "holdout", "test_share": 0.3}]
)
def test_the_counted_fits_are_those_that_a_run_makes(stand_in, out, monkeypatch, protocol):
    from small_estimators import Counted  # On the path of `stand_in`.

    monkeypatch.setattr(Counted, "fits", 0)
    tune = {"strategy": ["prior", "uniform"], "constant": [0, 1, 2]}
    own = {"class": Counted, "tasks": "pooled", "tune": tune}
    experiment = Experiment(estimators={"own": own}, ratios=0.3, repeats=2, protocol=protocol)
    sweep = Sweep(experiment, [stand_in.blobs()])
    agenda = sweep.agenda(out)
    counted = agenda.summary.missing + count_tuning_fits(sweep, agenda)
    sweep.run(out, workers=0, scheduler=None)
    assert counted == Counted.fits > 2


@pytest.mark.slow
def test_an_estimate_times_few_cells_and_writes_nothing(stand_in, out):
    keys = {"methods": ["lda"], "ratios": [0.2, 0.3, 0.4], "repeats": 1000}
    sweep = Sweep(stand_in.experiment(**keys), [stand_in.blobs()])
    found = estimate(sweep, sweep.agenda(out))
    assert 2 <= found.cells_timed <= 10 and not found.failures
    assert found.cpu_seconds > 0 and found.memory > 5e7
    assert not out.exists()
