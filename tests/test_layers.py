"""Imports point down only: flows, then storage, then the mathematics."""

import ast
import graphlib
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
ORCHESTRATION = {"mtml_flows", "prefect", "dask", "distributed"}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.split(".")[0]


@pytest.mark.parametrize(
    ("layer", "forbidden"),
    [
        ("mtml", ORCHESTRATION | {"mtml_storage", "zarr", "xarray", "pandas"}),
        ("storage", ORCHESTRATION),
    ],
)
def test_a_layer_imports_nothing_above_it(layer, forbidden):
    files = list((ROOT / layer).rglob("*.py"))
    assert files
    assert not [(path.name, name) for path in files for name in imported(path) if name in forbidden]


def modules():
    """Each of our modules, with the full names of all that it imports, also inside functions."""
    found = {}
    for top in (ROOT / "mtml", ROOT / "storage/mtml_storage", ROOT / "flows/mtml_flows"):
        for path in top.rglob("*.py"):
            name = ".".join(path.relative_to(top.parent).with_suffix("").parts)
            names = found.setdefault(name.removesuffix(".__init__"), set())
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                if isinstance(node, ast.Import):
                    names.update(alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom):
                    names.update(f"{node.module}.{alias.name}" for alias in node.names)
    return found


@pytest.mark.parametrize("depth", [None, 2], ids=["modules", "packages"])
def test_there_is_no_import_cycle(depth):
    everything, graph = modules(), {}
    for module, names in everything.items():
        homes = {name if name in everything else name.rpartition(".")[0] for name in names}
        own, *others = (
            ".".join(m.split(".")[:depth]) for m in (module, *homes & everything.keys())
        )
        graph.setdefault(own, set()).update(set(others) - {own})
    assert any(graph.values())
    graphlib.TopologicalSorter(graph).prepare()


def test_only_public_and_declared_names_are_imported():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    required = [*project["dependencies"], *extras["formats"], *extras["s3"], *extras["text"]]
    declared = {word for line in required for word in re.findall(r"[a-z][\w-]+", line)}
    providers = packages_distributions()
    for module, names in modules().items():
        for name in names:
            top = name.partition(".")[0]
            if not top.startswith("mtml") and top not in sys.stdlib_module_names:
                assert "._" not in name, (module, name)
                assert declared & {p.lower().replace("_", "-") for p in providers[top]}, (
                    module,
                    name,
                )


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "mtml_flows", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "argparse" in loaded
    assert not loaded & {"prefect", "dask", "numpy", "sklearn", "zarr"}


def test_a_sweeps_worker_loads_none_of_the_fits_libraries():
    code = "import sys, mtml_flows.sweep.worker; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"sklearn", "numba", "pandas", "prefect"} & set(loaded)
