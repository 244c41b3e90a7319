"""python mishaps.py FOLDER TRIALS: kills writing commands, fills their disk, checks what is left.

FOLDER is an empty file system of its own. Start-up is most of a small command's time, so each
command is a fork of this process, and most moments are drawn from its changes to the disk.
"""

import itertools
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import openpyxl

from mtml.exceptions import InputError
from mtml_flows.cli import main
from mtml_storage import load_model, read_run
from mtml_storage.store.manifest import STAGED
from mtml_storage.store.whole import read_store, store_kind, verify_store

EXAMPLES = Path(__file__).parents[3] / "examples"
LEARN = "clinics.csv --label diagnosis --task site --group patient"
FIT = f"fit {LEARN} --gamma0 1 --gamma"
EVALUATE = f"evaluate {LEARN} --folds 2 --repeats 1 --workers 0"
APPLY = "model.zarr new_patients.csv --force --out"
EXPERIMENT = 'methods = ["euclidean"]\nratios = [0.1, 0.2]\ndata.name = "digits"\nrepeats = '
BEFORE = [
    f"{FIT} 1 --out model.zarr",
    f"{FIT} 100 --out other.zarr",
    "pack other.zarr --out packed.zip",
    "sweep small.toml --out run.zarr --workers 0",
]
OLD_FILES = ["out.csv", "out.xlsx", "out.parquet", "out.npy", "page.html"]
# Each command, with what it writes.
COMMANDS = {
    f"{FIT} 10 --out model.zarr --force": ["model.zarr"],
    f"{FIT} 10 --out new.zarr": ["new.zarr"],
    "add-task model.zarr new_site.csv --out model.zarr --force": ["model.zarr"],
    "export model.zarr --out other.zarr --force": ["other.zarr"],
    "pack model.zarr --out packed.zip --force": ["packed.zip"],
    f"predict {APPLY} out.csv": ["out.csv"],
    f"predict {APPLY} out.xlsx": ["out.xlsx"],
    f"predict {APPLY} out.parquet": ["out.parquet"],
    f"transform {APPLY} out.npy": ["out.npy"],
    "report run.zarr --out page.html --force": ["page.html"],
    "sweep large.toml --out run.zarr --workers 0": ["run.zarr"],
    "sweep small.toml --out new.zarr --workers 0": ["new.zarr"],
}
# These take ten times as long, and get each mishap twice in 200 trials.
LONG_COMMANDS = {
    f"{FIT} 10 --out model.zarr --force --workers 1": ["model.zarr"],
    "sweep large.toml --out run.zarr --workers 1": ["run.zarr"],
    f"{EVALUATE} --out new.zarr --report page.html --force": ["new.zarr", "page.html"],
    "benchmark toy --out new.zarr --workers 0": ["new.zarr", "new.html"],
}
MISHAPS = ["KILL", "TERM", "full"]
CHANGES = {"os.rename", "os.remove", "os.link", "os.mkdir"}
FORK = multiprocessing.get_context("fork")


def strike(mishap, disk, spare):
    if mishap != "full":
        os.killpg(0, signal.Signals[f"SIG{mishap}"])
        return
    size = max(0, shutil.disk_usage(disk).free - spare)
    with suppress(OSError), (disk / "filler").open("wb") as filler:
        os.posix_fallocate(filler.fileno(), 0, size)


def run(command, work, mishap=None, change=None, delay=0.0, spare=0):
    """Strikes `delay` seconds after that change to the disk, or after the start."""
    changes = FORK.Value("i", 0, lock=False)

    def arm():
        timer = threading.Timer(delay, strike, (mishap, work.parent, spare))
        timer.daemon = True
        timer.start() if delay else timer.run()

    def watch(event, arguments):
        if event in CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            path = arguments[0]
            if isinstance(path, str | Path) and Path(path).absolute().is_relative_to(work):
                changes.value += 1
                if changes.value == change:
                    arm()

    def child():
        os.setsid()
        os.chdir(work)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        os.dup2(log.fileno(), 2)
        sys.addaudithook(watch)
        if mishap and change is None:
            arm()
        sys.exit(main(command.split()))

    with tempfile.TemporaryFile("w+") as log:
        started, process = time.monotonic(), FORK.Process(target=child)
        process.start()
        process.join(300)
        if process.exitcode is None:
            os.killpg(process.pid, signal.SIGKILL)
        log.seek(0)
        return process.exitcode, log.read(), changes.value, time.monotonic() - started


def meaning(path):
    """What an output says, without the times in it. A broken one raises."""
    if not path.exists():
        return None
    if path.is_file() and path.read_bytes() == b"old":
        return "old"
    if path.suffix == ".html":
        assert path.read_text().rstrip().endswith("</html>")
        return "a whole page"
    if path.suffix == ".xlsx":
        return list(openpyxl.load_workbook(path).active.values)
    if path.suffix not in (".zarr", ".zip"):
        return path.read_bytes()
    if problems := verify_store(path):
        raise InputError(problems[0])
    if store_kind(path) == "run":
        cells = read_run(path).columns("key", "error")
        return set(zip(cells["key"], map(np.ndarray.tobytes, cells["error"]), strict=True))
    if store_kind(path) == "toy":
        return sorted(read_store(path, "toy").arrays)
    model = load_model(path)
    return model.tasks, model.metrics_.round(3).tolist()


def files(work, but):
    found = (path for path in work.rglob("*") if path.is_file())
    return {p: p.read_bytes() for p in found if p.relative_to(work).parts[0] not in but}


def drafts(work):
    return [path for path in work.rglob("*") if path.suffix == ".partial" or path.match(STAGED)]


def prepare(start):
    shutil.copytree(EXAMPLES, start, ignore=shutil.ignore_patterns("*.py", "*.toml", "__*"))
    (start / "small.toml").write_text(f"{EXPERIMENT}1")
    (start / "large.toml").write_text(f"{EXPERIMENT}3")
    for name in OLD_FILES:
        (start / name).write_text("old")
    for command in BEFORE:
        code, errors, *_ = run(command, start)
        assert code == 0, errors


def trial(command, outputs, mishap, rng, work, reference):
    """Returns what the mishap left of the first output."""
    old, new, changes, seconds = reference
    others = files(work, but=outputs)
    if rng.random() < 0.2:
        moment = {"delay": rng.uniform(0, seconds)}
    else:
        moment = {"change": rng.randint(1, changes), "delay": rng.choice([0, rng.random() / 500])}
    print(mishap, command, moment, flush=True)
    code, errors, *_ = run(command, work, mishap, **moment, spare=rng.choice([0, 0, 4096, 20_000]))
    (work.parent / "filler").unlink(missing_ok=True)

    assert code in {"KILL": (0, -9), "TERM": (0, 143, -15), "full": (0, 2)}[mishap], (code, errors)
    assert "Traceback" not in errors, errors
    assert code != 2 or "No space left" in errors.splitlines()[-1], errors
    assert code == -9 or "not all in place" in errors or not drafts(work), drafts(work)
    assert others.items() <= files(work, but=outputs).items()
    left = []
    for name in outputs:
        try:
            now = meaning(work / name)
        except InputError as error:
            assert old[name] is None and code != 0 and "no store" in str(error), error
            now = None
        is_growing = isinstance(now, set) and (old[name] or set()) <= now <= new[name]
        assert now == new[name] or (code != 0 and (now == old[name] or is_growing)), name
        left.append("new" if now == new[name] else "old" if now == old[name] else "partly grown")

    is_one_file = len(outputs) == 1 and not isinstance(new[outputs[0]], set)
    assert not (is_one_file and code == 2 and left == ["new"]), errors

    code, errors, *_ = run(command, work)
    # What has been done cannot always be done again.
    is_done = left[0] == "new" and ("already has the task" in errors or "exists; use" in errors)
    assert code == 0 or is_done, errors
    assert {name: meaning(work / name) for name in outputs} == new
    # A kill's draft goes when its file is written again, which a finished one may not be.
    assert "new" in left or not drafts(work), drafts(work)
    return left[0]


def reset(work, start):
    shutil.rmtree(work, ignore_errors=True)
    shutil.copytree(start, work)


def try_all(disk, trials):
    start, work, rng = disk / "start", disk / "work", random.Random(0)
    prepare(start)
    long = list(itertools.product(LONG_COMMANDS.items(), MISHAPS)) * (trials // 100)
    short = itertools.cycle((c, mishap) for mishap in MISHAPS for c in COMMANDS.items())
    references, tally = {}, Counter()
    for (command, outputs), mishap in [*itertools.islice(short, trials - len(long)), *long]:
        if command not in references:
            reset(work, start)
            old = {name: meaning(work / name) for name in outputs}
            code, errors, changes, seconds = run(command, work)
            new = {name: meaning(work / name) for name in outputs}
            assert code == 0 and all(old[name] != new[name] for name in outputs), errors
            references[command] = old, new, changes, seconds
        reset(work, start)
        try:
            left = trial(command, outputs, mishap, rng, work, references[command])
        except (AssertionError, InputError):  # One run should show every fault.
            traceback.print_exc()
            left = "FAULT"
        tally[mishap, left] += 1
    print(f"{tally.total()} trials:", sorted(tally.items()))
    assert not any(left == "FAULT" for _, left in tally)


if __name__ == "__main__":
    try_all(Path(sys.argv[1]).resolve(), int(sys.argv[2]))
