"""The GPU path: on the second device everywhere, and on a real GPU in `make gpu-check`."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from pretrain.augment.device import DeviceAugment
from pretrain.cluster.ranks import free_port
from pretrain.settings.data import DataSettings
from tests.augment.test_device import random_batch
from tests.commands import (
    IMPORTING_TESTS,
    PRETRAIN,
    ROOT,
    TINY,
    actions,
    events,
    fit,
    pretrain,
    printed_scores,
    result,
    start_fit,
    weight_gap,
)
from tests.extensions import callback
from tests.faults import fault
from tests.gpu.probes import probe
from tests.objectives.small import NAMES, PROBE, objective
from tests.second_device import SCRIPT

REAL = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]
SECOND = {"script": SCRIPT}

GPU = ["--trainer.accelerator", "gpu", "--trainer.devices", 1]
# Dropout draws differently on each device and in compiled code, and AdamW magnifies rounding.
COMPARABLE = [
    "--model.drop_path",
    0,
    "--model.arch_kwargs.proj_drop_rate",
    0,
    "--model.optimizer",
    "sgd",
    "--model.lr",
    0.05,
]
EXACT = [*COMPARABLE, "--trainer.precision", "fp32", "--speed.tf32", "false"]
SWIN = [
    *("--model.arch", "swin_tiny_patch4_window7_224", "--data.image_size", 28),
    *("--model.arch_kwargs", "{patch_size: 7, embed_dim: 32, depths: [2], num_heads: [2], window_size: 2}"),
]


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("cpu")
    fit(run_dir, *COMPARABLE)
    return run_dir


def real_only(test):
    return REAL[0](REAL[1](test))


def on_both(name="", eager=(), compiled=()):
    """Gives `device`, the options of a command, and `name` if there are cases. Only a real GPU can compile."""
    cases = [[each] for each in eager] or [[]]
    second = [pytest.param(SECOND, *case, id=f"second{at}") for at, case in enumerate(cases)]
    cases += [[each] for each in compiled]
    real = [pytest.param({}, *case, marks=REAL, id=f"real{at}") for at, case in enumerate(cases)]
    return pytest.mark.parametrize(["device", name] if name else ["device"], second + real)


def compiled():
    return json.loads(Path("compiled-0").read_text())


@real_only
@pytest.mark.parametrize("mode", ["true", "cuda_graphs"])
def test_a_compiled_run_accumulates_to_the_weights_of_the_cpu_in_two_graphs(mode, on_cpu):
    fit("run", *GPU, *EXACT, "--model.compile", mode, "--data.micro_batch_size", 5, *callback("OneGraph"))
    assert compiled() == {"graphs": 1, "breaks": [], "without_cuda_graph": 0}
    assert weight_gap(on_cpu, "run") < 1e-5


@real_only
def test_one_block_is_compiled_for_all_and_the_next_job_finds_it():
    flags = [*GPU, "--model.compile", "--model.drop_path", 0.2, "--model.arch_kwargs.depth", 4, *callback("OneGraph")]
    for job in ("first", "second"):
        folders = {f"{name}_CACHE_DIR": str(Path(f"{job}-{name}").absolute()) for name in ("TORCHINDUCTOR", "TRITON")}
        fit(job, *flags, env=folders)
        assert compiled()["graphs"] == 1
    assert Path("misses-0").read_text() == "0"


@on_both("mode", ["false"], ["true", "cuda_graphs"])
def test_a_killed_run_resumes_bit_for_bit(device, mode):
    recipe = [*GPU, "--trainer.deterministic", "--checkpoint.every_steps", 4, "--model.ema_decay", 0.9]
    recipe += ["--model.compile", mode, "--data.num_workers", 2]
    fit("whole", *recipe, **device)
    fit("killed", *recipe, *fault("Crash", how="SIGKILL", step=11, times=1), **device)
    assert actions("killed") == ["restart"]
    assert events("killed", "attempt_start")[-1]["step"] > 0
    assert weight_gap("whole", "killed") == 0


@on_both("mode", ["false"], ["true", "cuda_graphs"])
def test_a_real_overflow_promotes_only_its_module(device, mode):
    overflow = fault("Overflow", step=8, module="blocks.1.mlp.fc2")
    flags = ["--trainer.precision", "fp16", "--trainer.max_steps", 30, "--model.compile", mode]
    fit("run", *GPU, *flags, *overflow, *fault("LittleRoomToReplay", images=3) * (mode == "false"), **device)
    assert actions("run") == ["promotion"]
    assert events("run", "promotion")[0]["remedies"]["fp32_modules"] == ["blocks.1.mlp"]
    assert (events("run", "metrics")[-1]["skipped_steps"], result("run")["status"]) == (0, "finished")


@on_both(
    "recipe",
    [
        ["--trainer.precision", "fp16"],
        ["--model.optimizer", "lamb", "--model.normalise_layer_gradients", "--model.loss", "bce"],
        ["--model.optimizer", "muon", "--trainer.precision", "fp16"],
    ],
    [[*SWIN, "--model.compile", *callback("OneGraph")]],
)
def test_no_step_waits_for_the_device(device, recipe):
    busy = ["--model.ema_decay", 0.9, "--trainer.gradient_clip_val", 1, "--data.micro_batch_size", 5]
    quiet = ["--trainer.log_every_n_steps", 50, "--restart.max_times", 0, "--data.num_workers", 2]
    fit("run", *GPU, *busy, *quiet, *recipe, *probe("NoWaiting", since=2, until=9), *probe("Inputs"), **device)
    assert json.loads(Path("inputs.json").read_text()) == {"pinned": True, "dtype": "torch.uint8", "tf32": True}
    assert "--model.compile" not in recipe or compiled()["breaks"] == []


@on_both(
    "flags",
    [["--data.image_size", 28], SWIN],
    [["--data.image_size", 28, "--model.compile"], [*SWIN, "--model.compile"]],
)
def test_the_fast_part_learns_as_on_the_cpu_and_resumes_bit_for_bit(device, flags):
    fast = [
        *EXACT,
        "--config",
        "parts/fast",
        "--model.optimizer",
        "muon",
        "--model.lr",
        1e-3,
        "--model.eps",
        1e-4,
        *flags,
    ]
    fit("cpu", *fast, "--model.compile", "false")
    fast += [*GPU, "--trainer.deterministic", "--checkpoint.every_steps", 3]
    assert "21 px from step 4" in fit("whole", *fast, **device).output
    fit("killed", *fast, *fault("Crash", how="SIGKILL", step=9, times=1), **device)
    assert weight_gap("cpu", "whole") < 2e-4
    assert weight_gap("whole", "killed") == 0


@on_both("name", NAMES)
def test_a_run_without_labels_learns_as_on_the_cpu_and_no_step_waits(device, name, tiny_run):
    flags = [*objective(name, tiny_run), *PROBE, "--data.micro_batch_size", 5, "--trainer.log_every_n_steps", 50]
    fit("cpu", *flags, *COMPARABLE)
    fit("gpu", *flags, *GPU, *EXACT, "--restart.max_times", 0, *probe("NoWaiting", since=2, until=9), **device)
    assert weight_gap("cpu", "gpu") < 1e-4
    assert result("gpu")["effective_rank"] == pytest.approx(result("cpu")["effective_rank"], rel=1e-2)
    if name == "dino":
        scores = printed_scores(pretrain("probe", "--model.init_from", "gpu", *PROBE, *GPU, **device))
        assert scores["linear_top1"] > 25


@real_only
@pytest.mark.parametrize("name", NAMES)
def test_a_compiled_run_without_labels_resumes_bit_for_bit(name, tiny_run):
    flags = [*objective(name, tiny_run), *GPU, "--trainer.deterministic", "--model.compile", "true"]
    fit("whole", *flags, *callback("OneGraph"))
    assert compiled()["breaks"] == []
    fit("killed", *flags, "--checkpoint.every_steps", 4, *fault("Crash", how="SIGKILL", step=11, times=1))
    assert weight_gap("whole", "killed") == 0


@on_both()
def test_a_step_that_waits_would_be_noticed(device):
    flags = ["--restart.max_times", 0, *probe("NoWaiting", since=2, until=9), *probe("Waits")]
    output = fit("run", *GPU, *flags, "--trainer.log_every_n_steps", 50, expect=1, **device).output
    assert ("QUEUE.waits" if device else "synchronizing CUDA operation") in output


@on_both("precision", ["fp16", "bf16"])
def test_half_precision_learns_like_the_cpu_and_scores_the_same_again(device, precision, on_cpu):
    if precision == "bf16" and not device and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this GPU has no bf16")
    fit("run", *GPU, *COMPARABLE, "--trainer.precision", precision, **device)
    own, exact = events("run", "metrics")[1], events(on_cpu, "metrics")[1]  # later, fp16 skips a step for its scale
    assert own["loss"] != exact["loss"]
    assert (own["loss"], own["grad_norm"]) == pytest.approx((exact["loss"], exact["grad_norm"]), rel=0.03)
    scores = printed_scores(pretrain("validate", "--config", "run/config.yaml", **device))
    assert scores["val_loss"] == pytest.approx(result("run")["val_loss"], rel=0.01)


@on_both()
def test_a_run_moves_from_the_cpu_to_a_gpu_and_predicts_there(device, on_cpu):
    fit(
        "run",
        *COMPARABLE,
        "--checkpoint.every_steps",
        4,
        "--restart.max_times",
        0,
        *fault("Crash", how="exception", step=7),
        expect=1,
    )
    assert "continues from step 4" in fit("run", *GPU, *EXACT, **device).output
    assert weight_gap(on_cpu, "run") < 1e-5
    images = "{class_path: pretrain.formulas.VisualAtom, init_args: {classes: 2, instances: 3}}"
    predict = ["predict", "--model.init_from", "run", "--predict.images", images, "--predict.features"]
    pretrain(*predict, *GPU, "--trainer.precision", "fp32", "--speed.tf32", "false", **device)
    pretrain(*predict, "--trainer.accelerator", "cpu", "--predict.output", "cpu.csv")
    there, here = (
        np.loadtxt(name, delimiter=",", quotechar='"', skiprows=1, usecols=range(2, 34))
        for name in ("predictions.csv", "cpu.csv")
    )
    assert here.shape == (6, 32)
    np.testing.assert_allclose(there, here, atol=1e-4)


@on_both()
def test_running_out_of_memory_halves_the_micro_batch(device):
    fit("run", *GPU, *probe("SmallGpu", images=5), **device)
    assert [event["micro_batch"] for event in events("run", "attempt_start")] == [10, 5]


@real_only
@pytest.mark.parametrize("mode", ["true", "cuda_graphs"])
def test_two_compiled_ranks_on_one_gpu_reach_the_weights_of_the_cpu(mode, on_cpu):
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    flags = [*GPU, *EXACT, "--trainer.num_nodes", 2, "--data.micro_batch_size", 3, "--model.compile", mode]
    flags += ["--speed.binding", "split", *probe("ThroughGloo")]
    for node in [start_fit("run", *flags, env={**meeting, "NODE_RANK": rank}) for rank in "01"]:
        node.wait(expect=0)
    assert weight_gap(on_cpu, "run") < 1e-5


def test_two_second_devices_share_muon_and_never_wait():
    flags = [*GPU, *EXACT, "--model.optimizer", "muon", "--model.lr", 1e-3, "--model.eps", 1e-4]
    fit("one", *flags, **SECOND)
    fit(
        "two",
        *flags,
        "--trainer.devices",
        2,
        "--trainer.log_every_n_steps",
        50,
        *probe("NoWaiting", since=2, until=9),
        env={"SECOND_DEVICES": "0,1"},
        **SECOND,
    )
    assert weight_gap("one", "two") < 1e-4


def test_two_second_devices_reach_the_weights_of_the_cpu_and_never_wait(on_cpu):
    flags = ["--trainer.devices", 2, "--trainer.log_every_n_steps", 50, *probe("NoWaiting", since=2, until=9)]
    fit("run", *GPU, *EXACT, *flags, "--data.micro_batch_size", 3, env={"SECOND_DEVICES": "0,1"}, **SECOND)
    assert (actions("run"), weight_gap(on_cpu, "run") < 1e-5) == ([], True)


@real_only
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize(("compression", "gap"), [("null", 1e-5), ("bf16", 1e-2)])
def test_two_gpus_reach_the_weights_of_the_cpu(compression, gap, on_cpu):
    flags = ["--trainer.devices", 2, "--model.compile", "--speed.gradient_compression", compression]
    assert "NCCL" in fit("run", *GPU, *EXACT, *flags, "--speed.binding", "rank").output
    assert weight_gap(on_cpu, "run") < gap


@real_only
@pytest.mark.parametrize("channels_last", [False, True])
def test_a_batch_is_finished_as_on_the_cpu(channels_last):
    settings = DataSettings(image_size=32)
    on_cpu, on_gpu = (DeviceAugment(settings, torch.device(name), channels_last) for name in ("cpu", "cuda"))
    batches = [random_batch(seed, settings) for seed in range(30)]
    finished = [on_gpu.finish(pixels.pin_memory(), *edits) for pixels, *edits in batches]
    for images, batch in zip(finished, batches, strict=True):
        torch.testing.assert_close(images.cpu(), on_cpu.finish(*batch))


@real_only
def test_the_tuner_runs_its_trials_on_the_gpu():
    search = ["--search", "data.micro_batch_size", "--data.micro_batch_size", 1, "--data.global_batch_size", 4]
    command = [*PRETRAIN, "tune", *TINY, *GPU, *search, "--budget", "2m", *probe("SmallGpu", images=2)]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=IMPORTING_TESTS)
    assert done.returncode == 0, done.stdout + done.stderr
    assert torch.cuda.get_device_name() in done.stdout
    assert "ran out of memory: data.micro_batch_size 4" in done.stdout


@on_both()
def test_the_doctor_passes_these_gpus(device):
    output = pretrain("doctor", env={"SECOND_DEVICES": "0,1"}, **device).output
    assert ("2 x Second device" if device else torch.cuda.get_device_name()) in output
    assert "GB/s" in output or not (device or torch.cuda.device_count() > 1)


def test_a_v100_is_refused_with_the_last_torch_that_supports_it():
    assert "cu126 build of torch 2.14" in fit("run", *GPU, *probe("Volta"), expect=2, **SECOND).output


def test_only_one_module_calls_cuda():
    callers = [path for path in ROOT.glob("src/**/*.py") if re.search(r"torch\.cuda|is_cuda", path.read_text())]
    assert callers == [ROOT / "src/pretrain/host/accelerator.py"]
