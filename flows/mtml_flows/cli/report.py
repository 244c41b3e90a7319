"""`mtml report`: a run, a model or a folder of runs as one HTML page."""

import argparse

from mtml.exceptions import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "store", metavar="STORE", help="a run, a model, or a folder of runs to draw the trend of"
    )
    parser.add_argument("--out", metavar="FILE", help="the page (default: beside the store)")
    parser.add_argument(
        "--export",
        metavar="FOLDER",
        help="also write every table as CSV, Markdown and LaTeX, every figure as SVG and PDF, and "
        "a table of all the cells of a run",
    )
    parser.add_argument(
        "--focus",
        metavar="METHOD",
        help="centre a run's summary, paired tests and ratios on this method (default: your own)",
    )
    parser.add_argument("--force", action="store_true", help="replace files that exist")


def run(args: argparse.Namespace) -> int:
    from mtml_flows.report import default_path, write_report
    from mtml_storage.store.listings import stores_in

    if stores := stores_in(args.store):
        if args.focus:
            raise InputError(f"--focus applies to one run, and {args.store} is a folder of runs")
        from mtml_flows.nightly.page import write_trend

        out = args.out or default_path(args.store)
        page = write_trend(stores, out, force=args.force, export=args.export)
    else:
        page = write_report(
            args.store, args.out, force=args.force, export=args.export, focus=args.focus
        )
    print(f"Report: {page}")
    if args.export:
        print(f"Tables and figures: {args.export}")
    return 0
