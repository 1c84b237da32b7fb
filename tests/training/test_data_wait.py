"""Whether the cores feed the devices: as estimated before a run, and as measured in it."""

import json
import re

import numpy as np
import pytest

from pretrain.training.device.hardware import Hardware, divide_cores
from pretrain.training.device.needs import cores_to_feed
from pretrain.training.logging.data_wait import DataWaitAdvisor
from tests.commands import events, fit, pretrain
from tests.gpu.probes import probe as gpu_probe
from tests.second_device import SCRIPT
from tests.training.probes import probe


def notes(*seconds_by_rank, workers=7):
    """Each rank's idle and forward seconds, of every 4."""
    watch = DataWaitAdvisor(Hardware(None, "bf16", 1, workers, threads=1, cores=8, compile=False, channels_last=False))
    hosts = [f"node{rank // 2}" for rank in range(len(seconds_by_rank))]
    return list(filter(None, [watch.note(4, np.array(seconds_by_rank), hosts) for _ in range(30)]))


@pytest.mark.parametrize(("workers", "remedy"), [(2, "Raise data.num_workers from 2"), (7, "more than 8 cores")])
def test_waiting_for_data_is_said_once_with_the_remedy(workers, remedy):
    assert notes((0.2, 1), (0.3, 1.1), workers=workers) == []
    (line,) = notes((1.9, 1), (2, 1), workers=workers)
    assert "rank 1 is idle for 50% of the time" in line
    assert remedy in line


@pytest.mark.parametrize(("slow", "cause"), [((0.8, 1), "waits for data"), ((0, 1.8), "computes more slowly")])
def test_a_node_that_holds_the_others_back_is_named(slow, cause):
    (line,) = notes((0, 1), (0, 1), slow, (0, 1))
    assert f"rank 2 on node1 holds the others back for at least 20% of the time: it {cause}" in line


def with_slow_images(seconds_a_step):
    stripes = {"classes": 4, "instances": 9, "seconds": seconds_a_step / 10}
    slow = json.dumps({"class_path": "tests.extensions.Stripes", "init_args": stripes})
    return ["--data.train", slow, "--data.held_out_instances", 0, "--trainer.max_steps", 8, *probe("Impatient")]


def test_a_real_run_says_that_it_waits():
    assert fit("run", *with_slow_images(0.2)).output.count("waiting for data") == 1


def test_a_host_that_waits_for_data_while_its_device_is_busy_is_not_starved():
    """The host spends half of its time in the loader. Only the step after each log finds the device idle."""
    flags = [*with_slow_images(0.3), "--trainer.log_every_n_steps", 8, *gpu_probe("Busy", seconds=0.7)]
    output = fit("run", *flags, "--trainer.accelerator", "gpu", script=SCRIPT).output
    assert 0 < events("run", "metrics")[-1]["data_wait"] < 0.15
    assert "waiting for data" not in output


def test_the_cores_that_an_h100_needs_for_jpegs():
    vit_base, vit_small = 3 * 2 * 17.56e9, 3 * 2 * 4.60e9  # from DeiT's multiply-adds
    assert (cores_to_feed(989, vit_base, False), cores_to_feed(989, vit_small, False)) == (11, 28)
    assert divide_cores(32, on_gpu=True, heavy=True) == (31, 1)


def test_a_plan_for_a_job_warns_of_few_cores_and_counts_the_copy_for_saves():
    def plan(job):
        flags = ["--config", "visualatom-21k-tiny", "--model.ema_decay", 0.99, "--dry_run"]
        return pretrain("fit", *flags, env={"PRETRAIN_PLAN_FOR": job}).output

    starved, fed = plan("2 2 2 h100"), plan("2 2 96")
    assert "4 ranks on 2 nodes, NCCL" in starved
    assert re.search(r"^warning    each GPU has 1 core, .* Ask for up to \d\d cores per node", starved, re.MULTILINE)
    assert ("47 loader workers" in fed, "warning" in fed) == (True, False)
    # 9.6M parameters, their average and two moments.
    assert re.search(r"^memory     about \d+ GB on each node, .* 0\.2 GB of it is for saving", starved, re.MULTILINE)
