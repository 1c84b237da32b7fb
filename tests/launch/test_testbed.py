"""The test clusters spare the machine that they run on."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands import IMPORTING_TESTS, ROOT, require, wait_for

pytestmark = pytest.mark.cluster

OWNER = """
import sys
from tests.launch.clusters import hosts_of
with hosts_of(sys.argv[1:]):
    print("up", flush=True)
    input()
"""


def start(name):
    testbed = ["env", f"STATE={Path(name).absolute()}", ROOT / "tests/testbed/pbs-up.sh"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return testbed, subprocess.Popen([sys.executable, "-c", OWNER, *testbed], env=IMPORTING_TESTS, text=True, **pipes)


def test_a_second_cluster_waits_for_the_first_which_ends_with_its_killed_test():
    require(os.geteuid() == 0, "root")
    testbed, first = start("first")
    with first:
        assert "up\n" in first.stdout
        mounts = subprocess.check_output(
            [*testbed, "run", "findmnt", "-nro", "TARGET,OPTIONS", "-t", "tmpfs"], text=True
        )
        options = dict(line.split() for line in mounts.splitlines())
        assert all("size=" in options[folder] for folder in ("/dev/shm", "/run"))
        inits = [Path("/proc", path.read_text().split()[0]) for path in Path("first").glob("*.pid")]
        assert [init.exists() for init in inits] == [True] * 3
        with start("second")[1] as second:
            assert "waiting" in second.stdout.readline()
            assert not Path("second").exists()
            first.kill()
            assert second.stdout.readline() == "up\n"
            wait_for(lambda: not any(init.exists() for init in inits))
            second.communicate("\n")
    assert second.returncode == 0
