"""`mtml pack`: write a store into one file, and with a run all that reproduces it."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mtml_flows.archive.folder import Reproduction


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE", help="a folder or an s3:// address")
    parser.add_argument(
        "--out", metavar="FILE.zip", help="the file (default: the store's name with .zip added)"
    )
    parser.add_argument(
        "--with-data", action="store_true", help="add the tables that the run was made from"
    )
    parser.add_argument(
        "--data", nargs="+", metavar="PATH", help="for --with-data, where the tables are now"
    )
    parser.add_argument("--force", action="store_true", help="replace the file if it exists")


def run(args: argparse.Namespace) -> int:
    from mtml.exceptions import InputError
    from mtml_storage.store.locations import Folder, PackedFile, locate
    from mtml_storage.store.output import check_output
    from mtml_storage.store.whole import pack_store, store_kind

    if args.data and not args.with_data:
        raise InputError("--data says where the tables are; add --with-data to pack them")
    location = locate(args.store)
    local = [location.path.resolve()] if isinstance(location, Folder | PackedFile) else []
    out = args.out or f"{local[0] if local else str(location).rpartition('/')[2]}.zip"
    check_output(out, force=args.force, inputs=local)
    if (kind := store_kind(location)) != "run":
        if args.with_data:
            raise InputError(f"--with-data is for runs, and {location} holds a {kind}")
        pack_store(location, out, force=args.force)
        print(_packed(out))
        return 0

    from mtml_flows.archive.folder import reproduction

    folder = reproduction(location, with_data=args.with_data, paths=args.data)
    check_output(out, force=args.force, inputs=folder.tables)
    pack_store(location, out, force=args.force, beside=folder.files)
    print(f"{_packed(out)} Its reproduce/README.md says how to refit it.")
    _describe(folder, with_data=args.with_data)
    return 0


def _packed(out: str) -> str:
    size = f" ({Path(out).stat().st_size / 1e6:.2f} MB)" if Path(out).is_file() else ""
    return f"Packed into {out}{size}."


def _describe(folder: "Reproduction", *, with_data: bool) -> None:
    from mtml.data.tasks import listing
    from mtml_flows.report.formats import one_line

    if folder.modules:
        print(f"It holds the source of {one_line(listing(folder.modules))}.")
    if folder.tables:
        names = one_line(", ".join(table.name for table in folder.tables))
        print(f"The zip now holds your data ({names}), so guard it as you guard the tables.")
    elif with_data:
        print("The run read no table of yours. The README has the address of its public data.")
    for gap in folder.gaps:
        print(f"note: {one_line(gap)}", file=sys.stderr)
