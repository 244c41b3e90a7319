"""Every public name imports, and its docstring describes all that goes in and comes out."""

import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest
from numpydoc.docscrape import NumpyDocString
from public_names import public_names

ROOT = Path(__file__).resolve().parents[1]
NAMES = public_names()
each_name = pytest.mark.parametrize("public", NAMES, ids=lambda public: public.path)


def described(entries):
    """The names of those entries that have a description."""
    return {name.strip("* ") for entry in entries if entry.desc for name in entry.name.split(",")}


def faults(function):
    if hasattr(function, "fn"):  # Prefect shows a flow's parameters, and reads only Google's style.
        schema = function.parameters.properties
        return [f"{name} is not described" for name in schema if "description" not in schema[name]]
    signature, doc = inspect.signature(function), NumpyDocString(inspect.getdoc(function) or "")
    parameters = signature.parameters.keys() - {"self"}
    found = [f"{name} is not described" for name in parameters - described(doc["Parameters"])]
    found += [f"{name} is no parameter" for name in described(doc["Parameters"]) - parameters]
    if not any(doc["Summary"]):
        found.append("no summary")
    gives_nothing = inspect.isclass(function) or signature.return_annotation in (None, "None")
    if not (gives_nothing or doc["Returns"] or doc["Yields"]):
        found.append("no Returns section")
    return found


def test_an_incomplete_docstring_is_found_out():
    def scale(rows, factor):
        """Scale the rows.

        Parameters
        ----------
        rows, gain : array
            The rows.
        factor : float
        """

    assert faults(scale) == [
        "factor is not described",
        "gain is no parameter",
        "no Returns section",
    ]


@each_name
def test_a_public_name_is_documented(public):
    target, found = public.target, {}
    if public.is_estimator or not inspect.isclass(target):
        found[public.name] = faults(target)
    assert target.__doc__ and not target.__doc__.startswith(f"{public.name}(")
    found |= {method: faults(getattr(target, method)) for method in public.methods}
    assert not {name: missing for name, missing in found.items() if missing}


@pytest.mark.parametrize("public", [n for n in NAMES if n.is_estimator], ids=lambda n: n.path)
def test_an_estimator_has_an_example_and_describes_its_attributes(public):
    doc = NumpyDocString(public.target.__doc__)
    assert any(line.startswith(">>>") for line in doc["Examples"])  # tests/test_docs.py runs it.
    assert [entry.name for entry in doc["Attributes"] if not entry.desc] == []


@pytest.mark.parametrize("package", ["mtml", "mtml_storage", "mtml_flows", "mtml.geometry"])
def test_what_a_package_exports_is_listed(package):
    exported = {f"{package}.{name}" for name in import_module(package).__all__}
    assert exported <= {public.path for public in NAMES}


def test_the_manual_and_the_examples_import_only_public_names():
    files = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.py")]
    shown = set()
    for file in files:
        text = file.read_text(encoding="utf-8")
        for module, names in re.findall(r"^ *from (mtml[\w.]*) import (\([^)]*|.*)", text, re.M):
            shown |= {f"{module}.{name}" for name in re.findall(r"\w+", names.partition("#")[0])}
    assert "mtml.MultiTaskClassifier" in shown
    assert shown <= {public.path for public in NAMES}
