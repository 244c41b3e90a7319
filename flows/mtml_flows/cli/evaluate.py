"""`mtml evaluate`: measure whether sharing between tasks helps on a table."""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from mtml.exceptions import InputError
from mtml_flows.cli import table_options
from mtml_flows.cli.options import add_cluster_options

if TYPE_CHECKING:
    from mtml.experiments.dataset import Dataset
    from mtml_flows.experiment import Experiment
    from mtml_flows.own_data.new_task_curve import Curve
    from mtml_flows.report.results import Results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    table_options.add_tables(parser)
    parser.add_argument(
        "--report",
        metavar="FILE.html",
        help="the report (default: TABLE-evaluation.html here, numbered if that exists)",
    )
    parser.add_argument(
        "--out", metavar="RUN.zarr", help="keep every result in a run store, which also resumes"
    )
    table_options.add_force(parser)
    table_options.add_learning_options(parser)
    group = parser.add_argument_group("evaluation")
    group.add_argument("--folds", type=table_options.at_least_one, metavar="K", help="default: 5")
    group.add_argument(
        "--repeats",
        type=table_options.at_least_one,
        metavar="N",
        help="how often the folds are drawn (default: enough for 10 splits, 5 if large)",
    )
    group.add_argument(
        "--scoring",
        choices=["accuracy", "balanced_accuracy"],
        help="as for fit, and for the verdict (which by default is balanced on skewed classes)",
    )
    group.add_argument(
        "--leave-one-task-out",
        action="store_true",
        help="also show how a new task fares, by its number of labels per class",
    )
    group.add_argument("--seed", type=table_options.seed, default=0, metavar="N")
    add_cluster_options(parser)


def run(args: argparse.Namespace) -> int:
    from mtml.experiments.dataset import Dataset
    from mtml_flows.own_data.evaluation_page import curve_table, evaluation_page
    from mtml_flows.own_data.new_task_curve import held_out_tasks
    from mtml_flows.report.summary import plain_evaluation
    from mtml_storage.store.output import write_text

    name = Path(args.tables[0]).resolve().name.partition(".")[0] or "table"
    report = _report_path(args, name)
    data = table_options.read_labelled(args)
    dataset = Dataset("table", data.X, data.labels, data.tasks, data.groups)
    if args.leave_one_task_out:
        held_out_tasks(dataset, args.seed)
    experiment = _experiment(args, dataset)
    with table_options.plain_output():
        results, failures = _run(args, experiment, dataset)
        curve = _curve(experiment, dataset, results.measure) if args.leave_one_task_out else None
        facts = _facts(experiment, dataset, data.schema.group)
        page = evaluation_page(name, results, curve, facts, data.notes + failures)
        write_text(report, page.html(), force=args.force)

    print("\n".join(f"{key}: {text}" for key, text in facts.items()), end="\n\n")
    print(plain_evaluation(results, [] if curve is None else [curve_table(curve, results.measure)]))
    print(f"\nReport: {report}" + (f"\nRun store: {args.out}" if args.out else ""))
    for failure in failures:
        print(f"warning: {failure}", file=sys.stderr)
    return int(bool(failures))


def _report_path(args: argparse.Namespace, name: str) -> Path:
    from mtml_storage.store.output import check_output
    from mtml_storage.tables.formats import list_files

    if (args.out or "").lower().endswith((".html", ".htm")):
        raise InputError(f"--out names a run store; for the page, use --report {args.out}")
    if args.report is not None:
        path = Path(args.report)
    else:
        is_local = args.out and "://" not in args.out
        stem = args.out.rstrip("/").removesuffix(".zarr") if is_local else f"{name}-evaluation"
        numbered = (
            Path(f"{stem}-{n}.html" if n > 1 else f"{stem}.html") for n in itertools.count(1)
        )
        path = next(path for path in numbered if args.force or not path.exists())
    if path.is_dir():
        raise InputError(f"{path} is a folder; give --report the name of a file")
    check_output(path, force=args.force, inputs=list_files(args.tables))
    return path


def _experiment(args: argparse.Namespace, dataset: "Dataset") -> "Experiment":
    from mtml.experiments.protocol import Protocol
    from mtml_flows.experiment import Experiment
    from mtml_flows.own_data import comparison
    from mtml_flows.report.verdict import EVALUATION

    folds = comparison.choose_folds(dataset, args.folds)
    protocol = Protocol(
        seed=args.seed,
        folds=folds,
        tuning="fit",
        scoring=args.scoring,
        standardize=args.standardize,
        center_tasks=args.center_tasks,
        normalize=args.l2_normalize,
        pca=args.pca,
    )
    return Experiment(
        name=EVALUATION,
        methods=comparison.choose_methods(dataset),
        repeats=folds * (args.repeats or comparison.choose_repeats(dataset, folds)),
        protocol=protocol,
    )


def _run(
    args: argparse.Namespace, experiment: "Experiment", dataset: "Dataset"
) -> tuple["Results", list[str]]:
    from mtml_flows.report.results import read_results
    from mtml_flows.report.verdict import SHARED, evaluation_of
    from mtml_flows.sweep import run_experiment
    from mtml_storage import read_run

    workers = args.workers if args.workers or args.scheduler else 0
    with tempfile.TemporaryDirectory(prefix="mtml-") as scratch:
        store = args.out or Path(scratch, "run.zarr")
        run_experiment(
            experiment,
            store,
            datasets=[dataset],
            workers=workers,
            scheduler=args.scheduler,
            retry_failed=True,
            progress=True,
        )
        run = read_run(store)
        results, failed = read_results(run, details=True)
    first = failed.drop_duplicates("method")
    failures = [f"{row.method} failed and is left out: {row.message}" for row in first.itertuples()]
    if (evaluation := evaluation_of(run, results)) is None:
        fatal = failed["message"][failed["method"] == SHARED].tolist()
        raise InputError(f"the multi-task model fails on a split's training rows: {fatal[0]}")
    return evaluation, failures


def _curve(experiment: "Experiment", dataset: "Dataset", measure: str) -> "Curve":
    from mtml_flows.own_data.new_task_curve import held_out_tasks, new_task_curve
    from mtml_flows.runtime.progress import progress_bar

    protocol = experiment.protocol
    with progress_bar("tasks left out", len(held_out_tasks(dataset, protocol.seed))) as bar:
        return new_task_curve(dataset, protocol, measure, lambda done: bar.update(done=done))


def _facts(experiment: "Experiment", dataset: "Dataset", group: str | None) -> dict[str, str]:
    from mtml_storage.tables.names import count

    rows, features = dataset.X.shape
    sizes = {"row": rows, "feature": features, "task": len(dataset.tasks)}
    sizes["class"] = int(dataset.label_codes.max()) + 1
    folds = experiment.protocol.folds or 1
    splits = f"{folds} folds, {count(experiment.repeats // folds, 'repeat')}"
    if group is not None:
        splits += f", each of the {dataset.group_codes.max() + 1:,} groups of {group!r} kept whole"
    return {
        "Data": ", ".join(count(size, noun) for noun, size in sizes.items()),
        "Splits": f"{splits}; preprocessing and tuning see training rows only",
    }
