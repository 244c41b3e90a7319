"""Run an experiment on SLURM: python deploy/slurm.py EXPERIMENT.toml --out RUN.zarr --jobs 20

Needs dask-jobqueue, and DASK_CONFIG from make-tls.sh in a folder that the nodes can read.
A job that ends, for whatever reason, is replaced, and its fits go on from their checkpoints.
"""

import argparse
import os
import signal
import subprocess
import sys
import threading
import uuid

import dask.config
from dask_jobqueue.slurm import SLURMJob
from distributed import Client, LocalCluster, Security

from mtml_flows.cli import main as mtml

# Workers leave by themselves shortly before the queue would kill them.
MARGIN_SECONDS = 30
POLL_SECONDS = 10
TRIES = 3


def job_script(args: argparse.Namespace, scheduler: str, job_name: str) -> str:
    job = SLURMJob(
        scheduler,
        name="job-$SLURM_JOB_ID",
        job_name=job_name,
        queue=args.partition,
        account=args.account,
        cores=args.cores,
        processes=1,  # Each of its threads runs fits in a process of its own.
        memory=args.memory,
        walltime=str(args.minutes),
        interface=args.interface,
        protocol="tls://",
        security=Security(),
        worker_extra_args=["--lifetime", f"{60 * args.minutes - MARGIN_SECONDS}s"],
    )
    return str(job.job_script())


def slurm(*command: str, script: str = "") -> str:
    done = subprocess.run(command, input=script, capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"{command[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout


def top_up(jobs: int, job_name: str, script: str) -> int:
    """Asks the queue itself. Dask's `adapt` waits for ever on a job whose worker never came."""
    queued = slurm("squeue", "--me", "--noheader", "--format=%i", f"--name={job_name}").split()
    for _ in range(jobs - len(queued)):
        slurm("sbatch", script=script)
    return max(0, jobs - len(queued))


def keep_up(jobs: int, job_name: str, script: str, client: Client, done: threading.Event) -> None:
    in_vain = 0
    while not done.wait(POLL_SECONDS):
        if client.nthreads():
            in_vain = 0
        try:
            in_vain += top_up(jobs, job_name, script)
        except OSError as error:
            print(f"warning: {error}", file=sys.stderr)
        if in_vain > TRIES * jobs:
            print("Jobs keep ending without a worker: see slurm-*.out.", file=sys.stderr)
            os.kill(os.getpid(), signal.SIGTERM)
            return


def parse(argv: list[str] | None = None) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other arguments go to mtml sweep.", allow_abbrev=False
    )
    parser.add_argument("--jobs", type=int, default=10, help="batch jobs to keep in the queue")
    parser.add_argument("--cores", type=int, default=8, help="fits at once in each job")
    parser.add_argument("--memory", default="16GB", help="for each job")
    parser.add_argument("--minutes", type=int, default=60, help="each job's time limit")
    parser.add_argument("--partition")
    parser.add_argument("--account")
    parser.add_argument("--interface", help="the network that joins the nodes, such as ib0")
    return parser.parse_known_args(argv)


def main() -> int:
    args, sweep_arguments = parse()
    if not dask.config.get("distributed.comm.require-encryption"):
        sys.exit("Others on this cluster could run code as you: run deploy/make-tls.sh first.")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # Cancel the jobs.
    job_name, done = f"mtml-{uuid.uuid4().hex[:8]}", threading.Event()
    with (
        LocalCluster(
            n_workers=0,
            host=None if args.interface else "0.0.0.0",
            interface=args.interface,
            protocol="tls://",
            security=Security(),
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs="critical",
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        work = (args.jobs, job_name, job_script(args, cluster.scheduler_address, job_name))
        keeper = threading.Thread(target=keep_up, args=(*work, client, done))
        try:
            top_up(*work)
            keeper.start()
            return mtml(["sweep", *sweep_arguments, "--scheduler", cluster.scheduler_address])
        finally:
            done.set()
            if keeper.is_alive():
                keeper.join()
            slurm("scancel", "--me", f"--name={job_name}")


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        sys.exit(str(error))
