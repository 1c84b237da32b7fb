"""A shared server, whose nvidia-smi is a stand-in. The runs train on the CPU."""

import os
from pathlib import Path

import pytest

from pretrain.cluster.gpus import keep_to_share
from tests.commands import TINY, fit, pretrain, reached, refusal, result, start_fit, wait_for

NVIDIA_SMI = """#!/bin/sh
case $1 in
  --query-gpu=index,uuid,memory.used,utilization.gpu)
    printf '%s\\n' '0, GPU-a0, 3, 0' '1, GPU-b1, 30000, 0' '2, GPU-c2, 4, [N/A]' '3, GPU-d3, 400, 0'
    echo '4, GPU-e4, 0, 0' ;;
  --query-compute-apps=gpu_uuid) echo GPU-d3 ;;
  *) exit 2 ;;
esac
"""
ENDLESS = ["--trainer.max_steps", 10**6]


@pytest.fixture
def server(tmp_path):
    (tmp_path / "nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    return {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PRETRAIN_GPU_LOCKS": str(tmp_path)}


@pytest.mark.parametrize(
    ("visible", "taken"), [({}, "0 (GPU-a0), 2 (GPU-c2)"), ({"CUDA_VISIBLE_DEVICES": "1,GPU-c,3,4"}, "2 (GPU-c2), 4")]
)
def test_idle_gpus_are_taken_from_those_that_are_visible(visible, taken, server):
    output = fit("run", "--gpus", "free:2", "--dry_run", env=server | visible).output
    assert taken in output
    assert "2 ranks" in output


@pytest.mark.parametrize(("named", "share", "seen"), [(None, 2, "GPU-a0,GPU-c2"), (None, 5, None), ("1,3", 1, "1,3")])
def test_a_job_keeps_to_its_share_of_gpus_where_the_scheduler_names_none(named, share, seen, server, monkeypatch):
    for name, value in (server | {"CUDA_VISIBLE_DEVICES": named or ""}).items():
        monkeypatch.setenv(name, value)
    if not named:
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    keep_to_share(share)
    assert os.environ.get("CUDA_VISIBLE_DEVICES") == seen


def test_two_runs_do_not_collide_and_a_third_can_wait(server):
    first = start_fit("first", "--gpus", "free:2", *ENDLESS, env=server).until(reached("first", 1))
    assert "4 (GPU-e4)" in fit("second", "--gpus", "free:1", env=server).output
    assert "--wait_for_gpus" in fit("third", "--gpus", "free:2", env=server, expect=1).output
    third = start_fit("third", "--gpus", "free:2", "--wait_for_gpus", env=server)
    third.until(lambda: "waiting: 1 of 5 GPUs are free" in third.output)
    first.kill_all()
    assert "0 (GPU-a0), 2 (GPU-c2)" in third.wait(expect=0).output


def test_what_can_never_be_had_is_refused(server):
    assert "only 5" in fit("run", "--gpus", "free:6", "--wait_for_gpus", env=server, expect=2).output
    assert "like free:2" in refusal("fit", *TINY, "--gpus", 2)


def test_a_detached_run_goes_on_with_its_log_in_the_run_folder():
    assert "tail -f" in fit("run", "--detach", "--time_limit", 60, *ENDLESS).output
    wait_for(reached("run", 2))
    pretrain("stop", "run")
    assert result("run")["stopped_by"] == "user"
    assert "stopped at step" in Path("run/job.log").read_text()
