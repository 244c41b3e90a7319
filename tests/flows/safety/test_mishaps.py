import shutil
import subprocess
import sys
from pathlib import Path

import pytest

OWN_MOUNTS = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
MOUNT = "mount -t tmpfs -o size=32m none disk"


@pytest.mark.slow
@pytest.mark.timeout(5400)
def test_200_kills_and_full_disks_lose_nothing(tmp_path):
    (tmp_path / "disk").mkdir()
    if not shutil.which("unshare") or subprocess.run([*OWN_MOUNTS, MOUNT], cwd=tmp_path).returncode:
        pytest.skip("cannot mount a small file system here")
    script = [sys.executable, Path(__file__).with_name("mishaps.py"), "disk", "200"]
    command = [*OWN_MOUNTS, f'{MOUNT} && exec "$@"', "sh", *script]
    assert subprocess.run(command, cwd=tmp_path).returncode == 0
