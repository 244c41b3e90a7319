"""The memory of a SLURM job, a systemd unit or a container, from files as Linux lays them out."""

import psutil
import pytest

from mtml.numerics import limits

JOB = "system.slice/slurmstepd.scope/job_7"


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            f"0::/{JOB}/step_0/task_0",
            {f"{JOB}/memory.max": 5000, f"{JOB}/step_0/memory.max": "max"},
        ),
        ("0::/a/fit.service", {"a/memory.max": 9000, "a/fit.service/memory.max": 5000}),
        ("0::/", {"memory.max": 5000, "other/memory.max": 10}),
        (
            "5:cpu,cpuacct:/other\n4:memory:/slurm/job_7/step_0\n0::/",
            {
                "memory/slurm/job_7/memory.limit_in_bytes": 5000,
                "memory/other/memory.limit_in_bytes": 1,
            },
        ),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": 5000}),
    ],
    ids=["slurm", "systemd", "container", "slurm, version 1", "container, version 1"],
)
def test_the_tightest_limit_above_the_process_counts(tmp_path, monkeypatch, membership, files):
    for name, limit in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{limit}\n")
    (tmp_path / "own").write_text(membership + "\n")
    monkeypatch.setattr(limits, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(limits, "OWN_CGROUPS", tmp_path / "own")
    assert limits.installed_memory() == 5000


def test_without_control_groups_it_is_the_machines(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "OWN_CGROUPS", tmp_path / "absent")
    assert limits.installed_memory() == psutil.virtual_memory().total
