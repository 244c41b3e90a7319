"""`mtml pack`: write a store into one file."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE", help="a folder or an s3:// address")
    parser.add_argument(
        "--out", type=Path, metavar="FILE.zip", help="default: the store's name with .zip added"
    )
    parser.add_argument("--force", action="store_true", help="replace the file if it exists")


def run(args: argparse.Namespace) -> int:
    from mtml_storage.store.locations import Folder, PackedFile, locate
    from mtml_storage.store.output import check_output
    from mtml_storage.store.whole import pack_store

    location = locate(args.store)
    local = [location.path.resolve()] if isinstance(location, Folder | PackedFile) else []
    out = args.out or Path(f"{local[0] if local else str(location).rpartition('/')[2]}.zip")
    check_output(out, force=args.force, inputs=local)
    pack_store(location, out, force=args.force)
    print(f"Packed into {out} ({out.stat().st_size / 1e6:.2f} MB).")
    return 0
