"""A user's or a site's variable may have any name that the scripts use too."""

import re
import socket
from pathlib import Path

import pytest

from tests.commands import TINY, result
from tests.launch.shell import LAUNCH, in_library, program, script

RUN = [*TINY, "--run_dir", "run", "--job.check_nodes", "false"]
WORDS = sorted({word for path in LAUNCH.glob("**/*.sh") for word in re.findall(r"\b[a-z]\w*", path.read_text())})


@pytest.fixture
def thesis():
    Path("thesis").mkdir()
    Path("thesis/draft.tex").touch()
    Path("hosts").write_text(f"{socket.gethostname()} 1 q x\n")
    yield str(Path("thesis").absolute())
    assert list(Path("thesis").iterdir()) == [Path("thesis/draft.tex")]


def job(site, /, expect=0, **env):
    Path("site.sh").write_text(f"scheduler=sge\n{site}\n")
    env |= {"JOB_ID": "1", "PE_HOSTFILE": "hosts", "PRETRAIN_SITE": "./site.sh"}
    return script("bash", LAUNCH / "multinode.sge", *RUN, expect=expect, **env)


@pytest.mark.parametrize("place", ["environment", "site", "set_up"])
def test_a_node_that_refuses_early_deletes_nothing(thesis, place):
    lines = {place: f"export scratch={thesis}"}
    site = f"{lines.get('site', '')}\nset_up() {{\n{lines.get('set_up', '')}\n[[ $0 != */node.sh ]]\n}}"
    env = {"scratch": thesis} if place == "environment" else {}
    assert "set-up lines" in job(site, expect=1, **env, PRETRAIN_ARGS="--job.max_jobs 1")


def test_a_job_finishes_whatever_the_environment_and_the_site_set(thesis):
    settings = in_library('echo "${SITE_SETTINGS[@]#*:}"').split()
    site = "set_up() { " + " ".join(f"{word}=$THESIS" for word in WORDS if word not in settings) + "; }"
    job(site, THESIS=thesis, **dict.fromkeys(WORDS, thesis))
    assert result("run")["status"] == "finished"


@pytest.mark.parametrize("site", ["slurm", "pbs", "sge"])
def test_the_environment_does_not_change_what_is_submitted(site):
    program("sbatch", 'echo "$*" >>asked; echo 1')
    program("qsub", 'echo "$*" >>asked; echo 1')
    for env in ({}, dict.fromkeys(WORDS, "7")):
        script(LAUNCH / "submit.sh", "--site", site, "--time", "1h", "--quick", *RUN, PBS_CONF_FILE="none", **env)
    plain, other = Path("asked").read_text().splitlines()
    assert other == plain


def test_their_variables_still_reach_the_site_and_the_run():
    program("pretrain", 'echo "$scratch $log $host"')
    Path("site.sh").write_text("scheduler=sge\nexport log=$scratch/log\nset_up() { export host=$log/host; }\n")
    code = "scratch=ours log=ours; load_site ./site.sh; prepare_host; echo $scratch $log $host; pretrain_exec"
    assert in_library(code, scratch="/mine") == "ours ours\n/mine /mine/log /mine/log/host\n"


def test_a_sites_request_sees_the_options():
    Path("site.sh").write_text("scheduler=slurm\nsite_request() { request+=(--comment=$nodes-$seconds-$end); }\n")
    flags = ["--site", "./site.sh", "--time", "1h", "--end", "2099-01-01", "--quick", "--dry_run"]
    assert "--comment=1-3600-2099-01-01" in script(LAUNCH / "submit.sh", *flags, *RUN)


def test_a_site_may_be_strict_in_its_own_lines():
    Path("site.sh").write_text("set -euo pipefail\nscheduler=slurm\nset_up() { set -u; }\n")
    assert "sbatch" in script(LAUNCH / "submit.sh", "--site", "./site.sh", "--time", "1h", "--quick", "--dry_run", *RUN)
