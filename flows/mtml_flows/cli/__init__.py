"""The `mtml` command: runs a subcommand, and turns mistakes into one line and an exit code."""

import argparse
import logging
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from mtml_flows.cli.commands import command_parser, overview_parser
from mtml_flows.runtime.signals import Interruption, handling

# These write a file even without --out.
_ALWAYS_WRITING = ("evaluate", "pack", "report")
# The arguments that name a command's inputs.
_FILES = ("tables", "labels", "unlabelled", "experiment")
_STORES = ("model", "store", "baseline", "run", "runs")
EXIT_MISTAKE = 2
EXIT_SIGNALLED = 128  # Plus the signal's number, as shells report it.
EXIT_BROKEN_PIPE = 141


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    name = overview_parser().parse_args(argv[:1]).command
    return command_parser(name).parse_args(argv[1:])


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
            _require_inputs(args)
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


def _require_inputs(args: argparse.Namespace) -> None:
    """Report a missing input at once, before the command spends seconds on loading libraries."""
    from mtml_storage.store.addresses import require_local

    for argument in (*_STORES, *_FILES):
        given = getattr(args, argument, None) or []
        for place in [given] if isinstance(given, str) else given:
            require_local(place, is_store=argument in _STORES)
