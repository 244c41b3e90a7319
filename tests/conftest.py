import os
from pathlib import Path

import pytest


def pytest_configure(config):
    """Gives each worker one thread. With a worker on every core, BLAS and OpenMP threads spin
    while they wait for each other, and a small fit takes over ten times the processor time.
    """
    if config.getoption("numprocesses", None):
        os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")


def pytest_make_parametrize_id(val, argname):
    """Bytes never become a test's id: gzip and zip data hold the time, and workers must agree."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets beside the checkout; tests that need it skip without it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("no copy of the public data sets beside the checkout")
    return folder
