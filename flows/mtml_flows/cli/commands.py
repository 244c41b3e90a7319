"""The table of commands, grouped by job, and the parsers that are built from it.

A command is a module of this package with `add_arguments(parser)` and `run(args) -> int`. Only the
chosen one is imported, so `mtml --help` loads no numerical or orchestration library. The manual's
reference is generated from the same parsers.
"""

import argparse
import textwrap
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version


@dataclass(frozen=True)
class Command:
    summary: str
    example: str


JOBS = {
    "Learn from a table": {
        "evaluate": Command(
            "measure whether sharing between tasks helps on a table",
            "mtml evaluate clinics.csv --label diagnosis --task site --group patient",
        ),
        "fit": Command(
            "learn a model from a table",
            "mtml fit clinics.csv --label diagnosis --task site --out model.zarr",
        ),
        "add-task": Command(
            "add a task to a fitted model from a few rows, or replace one",
            "mtml add-task model.zarr new_site.csv --out five-clinics.zarr",
        ),
        "suggest": Command(
            "write the rows of a table that are most worth labelling next",
            "mtml suggest new_patients.csv --model model.zarr -n 10 --out to_label.xlsx",
        ),
    },
    "Use a model": {
        "predict": Command(
            "predict the label of each row of a table",
            "mtml predict model.zarr new_patients.csv --probabilities --out out.csv",
        ),
        "check": Command(
            "check that a table's rows still look like the training rows, and fail if not",
            "mtml check model.zarr last_month.csv",
        ),
        "transform": Command(
            "write the rows' embeddings under the learned metrics",
            "mtml transform model.zarr new_patients.csv --common --out embeddings.npy",
        ),
        "export": Command(
            "write a model's metrics without its training rows",
            "mtml export model.zarr --out metric.zarr",
        ),
    },
    "Run a study": {
        "demo": Command("compare five methods on bundled digits, in about a minute", "mtml demo"),
        "sweep": Command(
            "run the experiment that a TOML file describes",
            "mtml sweep study.toml --out study.zarr --workers 4",
        ),
        "benchmark": Command(
            "reproduce an experiment from the papers, or ours with few rows",
            "mtml benchmark vowel --quick --out vowel.zarr",
        ),
        "merge": Command(
            "join runs, such as the shards of a sweep",
            "mtml merge shard-1.zarr shard-2.zarr --out study.zarr",
        ),
    },
    "Read results": {
        "show": Command("summarise a model or a run, even while it runs", "mtml show study.zarr"),
        "best": Command(
            "print a run's winning values and their honest scores", "mtml best study.zarr --top 3"
        ),
        "report": Command(
            "write a model, a run or a folder of runs as one HTML page",
            "mtml report study.zarr --out study.html",
        ),
        "compare": Command(
            "compare two runs, or two models on a table, and fail if the second is worse",
            "mtml compare baseline.zarr tonight.zarr --tolerance 0.5",
        ),
    },
    "Archive results": {
        "pack": Command(
            "pack a model, or a run with all that reproduces it, into one file",
            "mtml pack study.zarr --with-data --out study.zip",
        ),
        "verify": Command(
            "check a store's files, and fit a run's results again",
            "mtml verify study.zip --refit 5",
        ),
    },
}
COMMANDS = {name: command for members in JOBS.values() for name, command in members.items()}


def overview_parser() -> argparse.ArgumentParser:
    """The parser of `mtml` itself, which gives the overview and refuses an unknown command."""
    groups = [
        "\n".join([f"{job}:", *(f"  {name:<11}{each.summary}" for name, each in members.items())])
        for job, members in JOBS.items()
    ]
    parser = argparse.ArgumentParser(
        prog="mtml",
        usage="mtml [--help] [--version] COMMAND ...",
        description="\n\n".join(["Learn from several related tasks at once.", *groups]),
        epilog="`mtml COMMAND --help` shows a command's flags, and an example.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"mtml {version('mtml')}")
    parser.add_argument("command", metavar="COMMAND", choices=COMMANDS, help=argparse.SUPPRESS)
    return parser


def command_parser(name: str) -> argparse.ArgumentParser:
    """The parser of one command. Its arguments' `_run` is the function that runs the command."""
    command = COMMANDS[name]
    sentence = f"{command.summary[0].upper()}{command.summary[1:]}."
    parser = argparse.ArgumentParser(
        prog=f"mtml {name}",
        description=f"{textwrap.fill(sentence)}\n\nexample:\n  {command.example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        # An abbreviated flag would break as soon as a release adds a second with its prefix.
        allow_abbrev=False,
    )
    module = import_module(f"{__package__}.{name.replace('-', '_')}")
    module.add_arguments(parser)
    parser.set_defaults(_run=module.run, _name=name)
    return parser
