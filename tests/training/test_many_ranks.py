"""What one rank of 512 asks of the network and of the disk, on torch's fake process group."""

import json
from pathlib import Path

from tests.commands import checkpoint, fit, own_kernels, result
from tests.extensions import callback
from tests.training.probes import probe

SCRIPT = Path(__file__).with_name("one_of_many.py")
RECIPE = ["--data.global_batch_size", 2048, "--data.micro_batch_size", 2, "--data.train.init_args.instances", 2048]
RECIPE += ["--trainer.max_steps", 8, "--trainer.log_every_n_steps", 6, "--data.held_out_instances", 0]


def as_rank(index, *flags, **env):
    env |= {"RANK": str(index), "WORLD_SIZE": "512", "LOCAL_RANK": str(index % 8), "LOCAL_WORLD_SIZE": "8"}
    output = fit(
        "run", *RECIPE, *flags, *probe("Traffic"), script=SCRIPT, env={**env, "MASTER_ADDR": "127.0.0.1"}
    ).output
    return output, json.loads(Path("traffic.json").read_text())


def test_a_step_is_one_all_reduce_of_gradients_and_one_small_one_and_touches_no_file():
    output, steps = as_rank(0)
    assert "2,048 = 512 ranks x 2 micro-batches x 2 images" in output
    parameters = sum(each.numel() for each in checkpoint("run")["state_dict"].values())
    for quiet in ("3", "4", "5", "7"):
        (gradients, reporter) = steps[quiet]["collectives"]
        assert (gradients, reporter[0], reporter[1] < 16) == (["allreduce_", parameters], "allreduce_", True)
        assert steps[quiet]["files"] == []
    assert steps["6"]["collectives"][2:] == [["allreduce_", 2 * 512]]  # the devices' times
    assert 0 < len(steps["6"]["files"]) <= 6


def test_no_other_rank_touches_the_run_folder_as_it_trains():
    _, steps = as_rank(77)
    assert [steps[step]["files"] for step in "34567"] == [[]] * 5
    assert not Path("run").exists()


def test_a_model_whose_graph_ddp_splits_compiles_once_and_keeps_its_collectives():
    large = ["--model.arch_kwargs", "{embed_dim: 192, depth: 3}", "--speed.bucket_mb", 1, "--model.compile=whole"]
    _, steps = as_rank(0, *large, *callback("OneGraph"), *probe("NoKernels"), **own_kernels())
    assert json.loads(Path("compiled-0").read_text())["breaks"] == []
    assert steps["pieces"] > 2
    *buckets, _ = (size for _, size in steps["7"]["collectives"])
    assert len(buckets) > 2
    assert sum(buckets) == sum(each.numel() for each in checkpoint("run")["state_dict"].values())
    assert result("run")["status"] == "finished"
