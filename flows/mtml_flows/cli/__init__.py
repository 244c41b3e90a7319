"""The `mtml` command: finds the subcommand, and turns mistakes into one line and an exit code.

A subcommand is a module of this package with `add_arguments(parser)` and `run(args) -> int`.
Only the chosen one is imported, so `mtml --help` loads no numerical or orchestration library.
"""

import argparse
import logging
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from importlib.metadata import version

from mtml_flows.runtime.signals import Interruption, handling

COMMANDS = {
    "demo": "compare five methods on bundled digits, in about a minute",
    "fit": "learn a model from a table",
    "predict": "classify the rows of a table",
    "transform": "write the rows' embeddings under the learned metrics",
    "evaluate": "measure whether sharing between tasks helps on a table",
    "add-task": "add a task to a fitted model from a few rows",
    "export": "write a model's metrics without its training rows",
    "benchmark": "reproduce an experiment from the papers, or ours with few rows",
    "sweep": "run the experiment that a TOML file describes",
    "best": "print a run's winning values and their honest scores",
    "merge": "join runs, such as the shards of a sweep",
    "report": "write a run or a model as one HTML page",
    "show": "summarise a store, also a running one",
    "verify": "check a store's integrity",
    "compare": "compare two runs",
    "pack": "pack a run into one file",
}
# These write a file even without --out.
_ALWAYS_WRITING = ("evaluate", "pack", "report")
EXIT_MISTAKE = 2
EXIT_SIGNALLED = 128  # Plus the signal's number, as shells report it.
EXIT_BROKEN_PIPE = 141


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="mtml", description="Learn distance metrics for several related tasks at once."
    )
    parser.add_argument("--version", action="version", version=f"mtml {version('mtml')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        # An abbreviated flag would break as soon as a release adds a second with its prefix.
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if argv and argv[0] == name:
            module = import_module(f"{__name__}.{name.replace('-', '_')}")
            module.add_arguments(command)
            command.set_defaults(_run=module.run, _name=name)
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    if hasattr(sys.stdout, "reconfigure"):  # Never fail on a character that the terminal lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    interruption = Interruption()
    try:
        with handling(signal.SIGINT, interruption), handling(signal.SIGTERM, interruption):
            return _run(_parse(sys.argv[1:] if argv is None else argv))
    except BaseException as error:
        # A library that is interrupted, above all in its import, may raise an error of its own.
        if not (interruption.signal or isinstance(error, KeyboardInterrupt)):
            raise
        if interruption.signal:
            logging.disable()  # What was broken off would complain as it is collected.
        print("mtml: interrupted", file=sys.stderr)
        return EXIT_SIGNALLED + (interruption.signal or signal.SIGINT)


def _run(args: argparse.Namespace) -> int:
    from mtml.exceptions import InputError
    from mtml_flows.runtime.streams import messages_may_be_lost, silence
    from mtml_storage.store.access import remembering_inputs

    writes_a_file = args._name in _ALWAYS_WRITING or getattr(args, "out", None) is not None
    try:
        with remembering_inputs(), messages_may_be_lost() if writes_a_file else nullcontext():
            code = int(args._run(args))
            sys.stdout.flush()
            return code
    except BrokenPipeError:  # The reader (`| head`) has left.
        silence(sys.stdout)
        return EXIT_BROKEN_PIPE
    except (InputError, OSError) as error:
        with messages_may_be_lost():
            print(f"mtml: error: {error}", file=sys.stderr)
        return EXIT_MISTAKE
    except MemoryError as error:
        print(f"mtml: error: out of memory. {error}".rstrip(), file=sys.stderr)
        return EXIT_MISTAKE
