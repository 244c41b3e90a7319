"""`mtml evaluate`: measure whether sharing between tasks helps on a table."""

import argparse
import itertools
import sys
from pathlib import Path

from mtml.exceptions import InputError
from mtml_flows.cli import table_options
from mtml_flows.cli.options import add_cluster_options
from mtml_flows.own_data.options import EvaluationOptions
from mtml_storage.options import TableOptions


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
    table_options.add_options(parser, EvaluationOptions, "evaluation")
    parser.add_argument(
        "--methods",
        nargs="+",
        action="extend",
        default=[],
        metavar="METHOD",
        help="in place of the usual ones: names as for fit, or module:Class, whose code is run",
    )
    add_cluster_options(parser)


def run(args: argparse.Namespace) -> int:
    from mtml_flows.own_data.evaluation import data_section, evaluating, reads_unlabelled
    from mtml_flows.own_data.evaluation_page import evaluation_page
    from mtml_flows.report.summary import HOLDS_LABELS, plain_evaluation
    from mtml_flows.sweep.data import title_of
    from mtml_storage.store.output import write_text

    report = _report_path(args, Path(args.tables[0]).resolve().name.partition(".")[0] or "table")
    lists = {"methods": _names(args.methods), "scoring": _names(args.scoring)}
    request = EvaluationOptions.pick(vars(args) | lists)
    options = TableOptions.pick(vars(args))
    keeps = reads_unlabelled(options, request)
    data = table_options.read_labelled(args, request.folds, keep_unlabelled=keeps)
    title, source = title_of(args.tables), data_section(args.tables, options)
    places = {"out": args.out, "workers": args.workers, "scheduler": args.scheduler}
    with (
        table_options.plain_output(),
        evaluating(data, title, request, **places, progress=True, source=source) as found,
    ):
        write_text(report, evaluation_page(found).html(), force=args.force)

    print("\n".join(f"{key}: {text}" for key, text in found.facts.items()), end="\n\n")
    print(plain_evaluation(found.results, found.curve))
    print(f"\nReport: {report}", *(f"Run store: {store}" for store in found.stores), sep="\n")
    if found.stores and found.run.keeps_predictions:
        print(HOLDS_LABELS)
    for failure in found.failures:
        print(f"warning: {failure}", file=sys.stderr)
    return int(bool(found.failures))


def _names(given: list[str]) -> list[str]:
    return [name for names in given for name in names.replace(",", " ").split()]


def _report_path(args: argparse.Namespace, name: str) -> str:
    from mtml_storage.store.addresses import s3_address
    from mtml_storage.store.output import check_output, output_exists
    from mtml_storage.tables.folders import list_files

    if (args.out or "").lower().endswith((".html", ".htm")):
        raise InputError(f"--out names a run store; for the page, use --report {args.out}")
    if args.report is not None:
        path = args.report
    else:
        stem = args.out.rstrip("/").removesuffix(".zarr") if args.out else f"{name}-evaluation"
        stem = f"{name}-evaluation" if s3_address(stem) else stem
        numbered = (f"{stem}-{n}.html" if n > 1 else f"{stem}.html" for n in itertools.count(1))
        path = next(path for path in numbered if args.force or not output_exists(path))
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder; give --report the name of a file")
    check_output(
        path, force=args.force, inputs=[*list_files(args.tables), *list_files(args.unlabelled)]
    )
    return path
