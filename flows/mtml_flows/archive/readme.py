"""The README of `reproduce/`: two commands, the data, and what computed the run."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from mtml_flows.archive.setups import Execution, Setup, experiment_of
from mtml_flows.provenance.experiment_file import EXPERIMENT_FILE
from mtml_flows.report.formats import markdown, markdown_text, one_line
from mtml_storage.datasets import credit, data_files, dataset_names
from mtml_storage.runs.reader import Run
from mtml_storage.runs.schema import OK

_CELLS_TO_REFIT = 10


@dataclass(frozen=True)
class Part:
    """A setup, and what its folder holds. `tables` has each file's SHA-256, where it is known."""

    setup: Setup
    folder: str
    has_wheel: bool
    has_modules: bool
    has_data_section: bool
    tables: dict[str, str]
    holds_tables: bool

    def methods_without_code(self, run: Run) -> dict[str, str]:
        """The users' methods that the folder cannot make again, each with the reason."""
        rules = run.attributes["settings"]["methods"]
        own = [name for name in self.setup.methods if "estimator" in rules[name]]
        if not self.has_modules:
            return dict.fromkeys(own, "the run has not kept its modules")
        left_out = self.setup.execution["left_out"]
        return {name: left_out[name] for name in own if name in left_out}

    def gaps(self, run: Run) -> Iterator[str]:
        """Each way in which the folder is not enough, or not quite what ran."""
        execution, cells = self.setup.execution, self.setup.cells.total()
        if not self.has_wheel:
            yield (
                f"The run has not kept the source of the mtml that computed {cells} of its cells. "
                f"Install {_mtml(execution)} from its repository, and then requirements.txt."
            )
        if not self.has_data_section:
            yield "The data was given as arrays, so no cell can be refitted from the zip."
        for name, reason in self.methods_without_code(run).items():
            yield f"The method {name} cannot be refitted from the zip: {reason}."
        for package in execution.get("not_from_an_index", ()):
            yield f"The package {package} came from no index, and the zip does not hold it."
        if count := self.setup.cells_of_other_software:
            yield f"Workers with another mtml, Python or NumPy than these computed {count} cells."
        if self.has_wheel and _has_unknown_software(self.setup):
            yield "An earlier mtml, which kept no source, may have computed some of these cells."


def readme(run: Run, parts: Sequence[Part], experiment_files: Mapping[str, str]) -> str:
    """`experiment_files` has the place of each file, by the name of its source."""
    blocks = [
        f"# Reproducing {markdown_text(run.config['name'])}",
        "The zip is a run of mtml, and this folder has what computed it. The commands below run "
        "the code in this folder, so read it first if you do not trust its author.",
    ]
    if not parts:
        blocks.append("The run has no finished cell, so there is nothing to reproduce.")
    if len(parts) > 1:
        blocks.append(
            f"The run was computed in {len(parts)} parts, with different software or experiment "
            "files. Each part has its own folder."
        )
    for number, part in enumerate(parts, start=1):
        blocks.append(f"## Part {number}" if len(parts) > 1 else "## Refit cells")
        blocks += _instructions(run, part, is_whole=len(parts) == 1)
    blocks += [
        "## Data",
        *_data(run, parts),
        "## What computed it",
        *_history(run, experiment_files),
    ]
    return "\n\n".join(block.strip("\n") for block in blocks) + "\n"


def _instructions(run: Run, part: Part, *, is_whole: bool) -> Iterator[str]:
    setup = part.setup
    if not is_whole:
        datasets = ", ".join(map(run.title, setup.datasets))
        yield markdown_text(
            f"{setup.cells.total()} cells of {', '.join(setup.methods)} on {datasets}."
        )
    yield from (f"**Note.** {markdown_text(gap)}" for gap in part.gaps(run))
    methods = [name for name in setup.methods if name not in part.methods_without_code(run)]
    if not (part.has_wheel and part.has_data_section and methods):
        return
    python = shlex.quote("python" + ".".join(setup.execution["python"].split(".")[:2]))
    store = "/".join(".." for _ in part.folder.split("/"))
    cells = max(_CELLS_TO_REFIT, len(methods) * len(setup.datasets))
    flags = ["--refit", str(cells), "--experiment", EXPERIMENT_FILE]
    if not is_whole:
        flags += [f"--method={name}" for name in methods]
        flags += [f"--dataset={name}" for name in setup.datasets]
    first = "Unzip the archive into an empty folder"
    if part.tables and not part.holds_tables:
        first += ", put the tables that are listed below in their places"
    yield f"{first}, and run these two commands in `{part.folder}/`:"
    yield "\n".join(
        [
            "```sh",
            f"{python} -m venv .venv && .venv/bin/pip install -r requirements.txt",
            one_line(f".venv/bin/mtml verify {store} {shlex.join(flags)}"),
            "```",
        ]
    )
    if "/" not in part.folder:
        yield (
            "The second prints the stored and the new results, and fails if they differ. For one "
            "number of a paper, give `--refit all --method NAME --dataset NAME`. On Windows, write "
            "`.venv\\Scripts\\` for `.venv/bin/`. mtml comes from the wheel in this folder: it is "
            "in no package index, so never install it by its name."
        )


def _data(run: Run, parts: Sequence[Part]) -> Iterator[str]:
    named = {n for part in parts if part.has_data_section for n in part.setup.datasets}
    for name, about in run.datasets.items():
        size = f"{about['rows']:,} rows of {about['features']:,} features"
        text = f"{run.title(name)}: {size}, with mtml's checksum {about['checksum']}."
        if name in named and name in dataset_names():
            yield markdown_text(f"{text} {credit(name)}")
            yield "\n".join(_addresses(name))
        else:
            yield markdown_text(text)
    rows = [
        [f"{part.folder}/{place}", checksum or "not recorded"]
        for part in parts
        for place, checksum in part.tables.items()
    ]
    if rows:
        if any(part.holds_tables for part in parts):
            yield "**The zip holds these tables**, so guard it as you guard them."
        else:
            yield "The zip does not hold these tables. Ask the run's author for them."
        yield "\n".join(f"- {_code(place)}, SHA-256 {checksum}" for place, checksum in rows)


def _addresses(name: str) -> Iterator[str]:
    for file in data_files(name):
        if file.url:
            yield f"- mtml downloads <{file.url}>."
        else:
            yield f"- `{file.path}` has no public address. Give its data folder with `--data`."
    if not data_files(name):
        yield "- It comes with scikit-learn."


def _history(run: Run, experiment_files: Mapping[str, str]) -> Iterator[str]:
    rows = [
        {
            "Started": each["started"],
            "Experiment": experiment_files.get(experiment_of(each), "not kept"),
            "Code": _mtml(each),
            "Python": each["python"],
            "System": each["platform"],
            "Processor and BLAS": _machine(each),
        }
        for each in run.attributes["executions"]
    ]
    if not rows:
        return
    frame = pd.DataFrame(rows)
    yield markdown(frame.drop_duplicates(frame.columns[1:]))
    if len(experiment_files) > 1:
        yield "The run was grown or merged, so no one experiment file lists all its cells."
    if "machine" in run.column_names:
        cells = run.columns("machine", "status")
        machines = set(cells["machine"][cells["status"] == OK])
        if workers := sorted(machines - {"", *frame.iloc[:, -1]}):
            yield markdown_text(f"Workers computed cells on: {'; '.join(workers)}.")
    yield "Another processor or BLAS rounds otherwise, which can move a row that lies on a border."


def _mtml(execution: Execution) -> str:
    code = execution["code"]
    commit = f"commit {code['commit'][:12]}, " if code["commit"] else ""
    return f"mtml {execution['packages']['mtml']} ({commit}source {code['sha256'][:12]})"


def _machine(execution: Execution) -> str:
    if "processor" not in execution:
        return "not recorded"
    return f"{execution['processor']}, {execution['blas']}"


def _has_unknown_software(setup: Setup) -> bool:
    return any(not group.software for group in setup.cells)


def _code(text: str) -> str:
    """A file's name, as it is to be typed."""
    return markdown_text(text) if "`" in text else f"`{one_line(text)}`"
