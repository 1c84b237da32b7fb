"""Jobs in the real image, on real Slurm and Grid Engine, and on PBS or its stand-in."""

import math
import os
import tempfile
from pathlib import Path

import pytest

from tests.commands import ROOT, actions, checkpoint, events, reached, require, result, weight_gap
from tests.faults import fault
from tests.launch.clusters import RUN, running_cluster
from tests.samples import numbered_images, write_shards

pytestmark = pytest.mark.cluster

EVERY = ["slurm", "sge", "pbs"]
# How nodes fail is the scheduler's own affair, which a stand-in would not prove.
REAL = EVERY if os.environ.get("PRETRAIN_TEST_PBS") else EVERY[:2]
ENDLESS = ["--trainer.max_steps", 10**6, "--job.check_nodes", "false"]
READS_IMAGE = """
import pathlib, lightning

class AtSave(lightning.Callback):
    def on_save_checkpoint(self, *_):
        pathlib.Path(lightning.__file__).read_bytes()  # as a late import would
"""


def on(schedulers, always=()):
    cases = [pytest.param(each, marks=() if each in always else pytest.mark.thorough) for each in schedulers]
    return pytest.mark.parametrize("cluster", cases, indirect=True)


@pytest.fixture
def cluster(request):
    with running_cluster(request.param) as made:
        yield made


@on(EVERY, always=["sge", "pbs"])  # the walltime's test does this on Slurm
def test_the_schedulers_own_command_gives_one_run_on_two_nodes(cluster):
    cluster.submit_by_hand("--config", "configs/smoke.yaml", "--trainer.max_steps", 10)
    cluster.until_ended()
    assert result(cluster.run_dir)["status"] == "finished"
    assert "2 ranks on 2 nodes" in cluster.log()
    (job,) = cluster.jobs()
    assert (len(job["scratch"]), job["bad_nodes"], cluster.scratch_left()) == (2, {}, [])
    assert cluster.exit_status(job["id"]) == 0
    assert (events(cluster.run_dir, "attempt_start")[0]["image"] or "") == cluster.image


@on(EVERY, always=["slurm"])
def test_a_run_longer_than_its_walltime_finishes_in_later_jobs_with_the_unbroken_runs_weights(cluster):
    recipe = ["--config", "tests/tiny.yaml", "--trainer.max_steps", 120, "--job.check_nodes", "false"]
    cluster.submit_by_hand(*recipe)
    cluster.until_ended()
    (job,) = cluster.jobs()
    unbroken = cluster.run_dir.rename(cluster.home / "unbroken")

    seconds = 60 * math.ceil(2 * (job["ended"] - job["started"]) / 60)  # enough to start and to save on this machine
    stops = 1 if cluster.scheduler == "slurm" else 2  # elsewhere a successor has to hand on what it was given
    slow = fault("SlowAtFirst", attempts=stops, step_seconds=seconds / 60)[1]
    (cluster.home / "slow.yaml").write_text(f"trainer: {{callbacks: [{slow}]}}")
    cluster.submit_by_hand(*recipe, "--config", "slow.yaml", "--job.max_without_progress", 4, seconds=seconds)
    cluster.until_ended()
    assert len(cluster.jobs()) > stops
    assert len({job["submission"] for job in cluster.jobs()}) == 1
    outcomes = [event["outcome"] for event in events(cluster.run_dir, "attempt_end")]
    assert outcomes[-stops - 1 :] == ["stopped"] * stops + ["finished"]
    assert weight_gap(cluster.run_dir, unbroken) == 0


@on(EVERY, always=["slurm"])
def test_a_cancelled_job_stays_cancelled(cluster):
    job_id = cluster.submit(*ENDLESS)
    cluster.until(reached(cluster.run_dir, 4))
    cluster.cancel(job_id)
    cluster.until_ended()
    assert len(cluster.jobs()) == 1
    assert result(cluster.run_dir)["status"] == "stopped"
    assert (cluster.run_dir / "checkpoints/last.ckpt").exists()
    assert cluster.scratch_left() == []


@on(EVERY, always=["pbs"])
def test_the_last_save_survives_a_term_for_every_process_with_an_image_that_squashfuse_serves(cluster, monkeypatch):
    cluster.image = os.environ.get("PRETRAIN_TEST_SIF", cluster.image)
    require(os.path.isfile(cluster.image), "a SIF in PRETRAIN_TEST_SIF or PRETRAIN_TEST_IMAGE")
    monkeypatch.setenv("APPTAINER_USERNS", "1")  # or root would have the kernel mount it
    (cluster.home / "reads_image.py").write_text(READS_IMAGE)
    job_id = cluster.submit(*ENDLESS, "--trainer.callbacks+", "reads_image.AtSave")
    cluster.until(reached(cluster.run_dir, 4))
    hosts = cluster.jobs()[0]["hosts"]
    assert [cluster.as_root(host, "pgrep", "squashfuse").stdout != "" for host in hosts] == [True, True]
    cluster.cancel(job_id)
    cluster.until_ended()
    stopped = result(cluster.run_dir)
    assert (stopped["status"], checkpoint(cluster.run_dir)["global_step"]) == ("stopped", stopped["step"])
    assert (len(cluster.jobs()), cluster.scratch_left()) == (1, [])
    cluster.until(lambda: not any(cluster.do("on", host, "pgrep", "squashfuse", check=False).stdout for host in hosts))


@on(EVERY)
def test_submit_asks_the_scheduler_for_the_size_of_its_nodes_and_its_dry_run_can_be_pasted(cluster):
    flags = ["--site", cluster.scheduler, "-t", "10m", "--gpus", 2, "--job.check_nodes", "false", "--quick"]
    shown = cluster.do("run", "launch/submit.sh", *flags, "-c", "tests/tiny.yaml", "--run_dir", RUN, "--dry_run")
    cores = os.cpu_count() if cluster.scheduler == "sge" else 8  # Grid Engine counts the real ones
    assert f"{cores} cores on each node, the share" in shown.stderr
    cluster.do("run", "env", "-u", "PRETRAIN_IMAGE", "bash", "-c", shown.stdout)
    cluster.until_ended()
    assert result(cluster.run_dir)["status"] == "finished"


@on(REAL)
def test_a_node_that_is_broken_at_the_start_is_named_and_left_out(cluster):
    cluster.as_root("node2", "mount", "-o", "remount,size=1M", "/dev/shm")
    cluster.submit(nodes=3)
    cluster.until_ended()
    assert result(cluster.run_dir)["status"] == "finished"
    assert "leaving out node2: shared memory: /dev/shm has" in cluster.log()
    assert "10 = 2 ranks" in cluster.log()
    assert list(cluster.jobs()[0]["bad_nodes"]) == ["node2"]


@on(REAL, always=["slurm"])
def test_a_node_that_dies_in_mid_run_is_named_and_left_out(cluster):
    spares = 1 if cluster.scheduler == "slurm" else 0
    flags = ["--trainer.max_steps", 60, "--checkpoint.every_steps", 4, *fault("Slow", step_seconds=0.1)]
    cluster.submit(*flags, "--job.spare_nodes", spares, "--job.join_within", 30, nodes=3)
    cluster.until(reached(cluster.run_dir, 6))
    second = cluster.jobs()[0]["hosts"][1]
    cluster.do("kill", second)
    cluster.until(lambda: cluster.jobs()[-1]["ended"])
    print(cluster.log())
    assert (result(cluster.run_dir)["status"], actions(cluster.run_dir)) == ("finished", ["restart"])
    assert f"leaving out {second}" in cluster.log()
    assert [event["ranks"] for event in events(cluster.run_dir, "attempt_start")] == [3 - spares, 2]


@on([each for each in REAL if each != "sge"])  # Grid Engine waits for the node, unless an administrator has said not to
def test_the_loss_of_the_first_node_is_survived_by_a_requeue(cluster):
    flags = ["--trainer.max_steps", 60, "--checkpoint.every_steps", 4, *fault("Slow", step_seconds=0.1)]
    cluster.submit(*flags, "--job.check_nodes", "false")
    cluster.until(reached(cluster.run_dir, 6))
    first = cluster.jobs()[0]["hosts"][0]
    cluster.do("kill", first)
    cluster.until_ended()
    assert result(cluster.run_dir)["status"] == "finished"
    assert first not in cluster.jobs()[-1]["hosts"]
    assert cluster.scratch_left() == [cluster.jobs()[0]["scratch"][first]]


@on(REAL)
def test_a_failure_on_the_second_node_fails_the_job_and_the_log_names_the_node_and_the_cause(cluster):
    trouble = fault("Crash", how="exception", step=3, rank=1)
    job_id = cluster.submit(*trouble, "--restart.max_times", 0, "--job.check_nodes", "false")
    cluster.until_ended()
    assert f"error: rank 1 on {cluster.jobs()[0]['hosts'][1]} failed with RuntimeError: a bit flipped" in cluster.log()
    assert (result(cluster.run_dir)["status"], cluster.exit_status(job_id)) == ("failed", 1)


@on(["pbs"])
def test_what_goes_wrong_on_another_node_is_in_the_live_log(cluster):
    setup = "PRETRAIN_SETUP=[[ $HOSTNAME != node2 ]]"
    flags = ["--site", "pbs", "--nodes", 2, "--gpus", 0, "--time", "10m", "--quick", "--job.check_nodes", "false"]
    cluster.do("run", "env", setup, "launch/submit.sh", *flags, "--config", "tests/tiny.yaml", "--run_dir", RUN)
    cluster.until_ended()
    assert "PRETRAIN_SETUP failed on node2" in cluster.log()
    assert "leaving out node2: nothing could be started on it" in cluster.log()
    assert result(cluster.run_dir)["status"] == "finished"


@on(["slurm"])
def test_inside_an_interactive_allocation_with_linked_data_that_is_staged(cluster):
    with tempfile.TemporaryDirectory(dir=ROOT) as elsewhere:  # no container binds that by itself
        write_shards(Path(elsewhere, "a, b: c"), *numbered_images(30), 10)
        (cluster.home / "data").symlink_to(Path(elsewhere, "a, b: c"))
        flags = ["--config", "tests/tiny.yaml", "--run_dir", RUN, "--data.train", "data/*.tar", "--job.stage_data"]
        cluster.do("run", "salloc", "-N2", "bash", "launch/multinode.sh", *flags)
    assert (result(cluster.run_dir)["status"], cluster.log().count("staged data.train")) == ("finished", 2)
    assert cluster.scratch_left() == []


@on(["slurm"])
def test_a_job_on_a_bad_node_moves_to_another(cluster):
    cluster.as_root("node1", "mount", "-o", "remount,size=1M", "/dev/shm")
    cluster.submit(nodes=1)
    cluster.until_ended()
    assert [job["hosts"] for job in cluster.jobs()] == [["node1"], ["node2"]]
    assert result(cluster.run_dir)["status"] == "finished"
