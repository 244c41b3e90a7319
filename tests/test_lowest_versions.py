"""The lowest versions that pyproject.toml allows install together, and work."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
LEARN = "--label diagnosis --task site --group patient"
COMMANDS = [
    "demo",
    f"fit clinics.csv {LEARN} --out default.zarr",
    f"fit clinics.csv {LEARN} --method von_neumann --gamma 1 --gamma0 1 --workers 2 --out m.zarr",
    "predict m.zarr new_patients.csv --out p.xlsx",
    "predict m.zarr p.xlsx --out p.parquet",
    "transform m.zarr p.parquet --out e.csv.gz",
    "report m.zarr",
]


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.skipif(sys.version_info >= (3, 13), reason="the oldest versions have no wheels")
def test_the_lowest_versions_run_the_demo(tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needs = project["dependencies"] + project["optional-dependencies"]["s3"]
    pins = ["==".join(re.match(r"([^>]+)>=([^,]+)", need).groups()) for need in needs]
    work = shutil.copytree(ROOT / "examples", tmp_path / "work")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command):
        done = subprocess.run(command, cwd=work, env=environment, capture_output=True, text=True)
        assert done.returncode == 0 and "Traceback" not in done.stderr, done.stdout + done.stderr

    run(sys.executable, "-m", "venv", tmp_path / "venv")
    run(tmp_path / "venv/bin/pip", "install", "--quiet", "--prefer-binary", ROOT, *pins)
    for command in COMMANDS:
        run(tmp_path / "venv/bin/mtml", *command.split())
