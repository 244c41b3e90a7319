"""The manual's examples run, and its links lead somewhere."""

import doctest
import re
import shlex
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from experiment_reference import sections
from generated import filled

from mtml.experiments.methods import method_names
from mtml_flows.cli import main
from mtml_flows.cli.commands import COMMANDS, JOBS, command_parser

ROOT = Path(__file__).resolve().parents[1]
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("docs/reference/*.md")),
]
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted(ROOT.glob("mtml/**/*.py"))
    if ">>>" in path.read_text(encoding="utf-8")
]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", filled(page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_docstring_examples(module):
    # As a reader would have it: the module's own classes and functions, and none of its imports.
    everything = vars(import_module(module)).items()
    names = {name: it for name, it in everything if getattr(it, "__module__", "") == module}
    failed, tried = doctest.testmod(import_module(module), globs=names)
    assert tried and not failed


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/python.md",
        "docs/splines.md",
        "docs/geometry.md",
        "docs/explaining.md",
        "docs/unlabelled.md",
    ],
)
def test_a_pages_python_runs(page, capsys):
    text = (ROOT / page).read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)), {})
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(
        r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text(encoding="utf-8")
    ):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_describes_every_argument_and_its_example_parses(name):
    parser, example = command_parser(name), COMMANDS[name].example
    assert example in parser.format_help()
    assert [action.dest for action in parser._actions if not action.help] == []
    assert shlex.split(example)[:2] == ["mtml", name]
    parser.parse_args(shlex.split(example)[2:])


def test_the_overview_groups_the_commands_by_job(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    groups = [group.splitlines() for group in capsys.readouterr().out.split("\n\n")]
    shown = {title: [line.split()[0] for line in lines] for title, *lines in groups}
    assert all(shown[f"{job}:"] == list(members) for job, members in JOBS.items())


def test_the_page_on_choosing_names_every_method():
    page = (ROOT / "docs/choosing.md").read_text(encoding="utf-8")
    assert [
        name for name in method_names() if f"`{name.removesuffix('_pooled')}`" not in page
    ] == []


def test_every_key_of_an_experiment_file_is_described():
    keys = {f"{section.path}.{key.name}": key for section in sections() for key in section.keys}
    assert {".ratios", "data.label", "random.PARAMETER.low", "estimators.NAME.class"} <= set(keys)
    assert [name for name, key in keys.items() if not key.description] == []


def test_a_missing_input_is_reported_before_any_heavy_library_loads(tmp_path):
    examples = [shlex.split(command.example)[1:] for command in COMMANDS.values()]
    examples = [words for words in examples if words[0] not in ("demo", "benchmark")]
    code = f"""
import sys
from mtml_flows.cli import main
print({{main(words) for words in {examples!r}}})
print([name for name in ("sklearn", "pandas", "zarr", "dask", "prefect") if name in sys.modules])
"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.splitlines() == ["{2}", "[]"], done.stderr
    assert len(re.findall("does not exist|no store at", done.stderr)) == len(examples)
