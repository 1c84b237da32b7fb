"""The settings under `speed`, and the choices that make a GPU fast, as far as a CPU can show them."""

import json
import os
from pathlib import Path

import pytest
import torch

from pretrain.settings.layers import layers_from
from pretrain.settings.model import ModelSettings
from pretrain.settings.resolve import resolve
from pretrain.settings.schema import Settings
from pretrain.training.device import compilation
from pretrain.training.trainer import build_module
from tests.commands import fit, require, weight_gap
from tests.extensions import callback

SGD = ["--model.optimizer", "sgd", "--model.lr", 0.05, "--trainer.devices", 2]


@pytest.mark.parametrize(
    ("model", "on_gpu", "steps", "expected"),
    [
        (ModelSettings(), True, 200_000, True),
        (ModelSettings(), True, 300, False),
        (ModelSettings(), False, 200_000, False),
        (ModelSettings(class_path="mine.Module"), True, 200_000, False),
        (ModelSettings(compile="cuda_graphs"), True, 300, "cuda_graphs"),
    ],
)
def test_only_long_runs_on_a_gpu_are_compiled_unasked(model, on_gpu, steps, expected, monkeypatch):
    monkeypatch.setattr(compilation, "can_compile_for_gpu", lambda: True)
    assert compilation.choose_compile(Settings(model=model), on_gpu, compilation.is_long(steps, 128)) == expected


@pytest.mark.parametrize(
    "flags",
    [
        ["--model.arch=deit_tiny_patch16_224", "--model.arch_kwargs.depth=2", "--model.fp32_modules=[blocks.1]"],
        [
            "--model.arch=swin_tiny_patch4_window7_224",
            "--model.arch_kwargs={depths: [2], num_heads: [3]}",
            "--model.loss=bce",
        ],
    ],
    ids=["vit", "swin"],
)
def test_a_step_is_traced_without_a_graph_break(flags):
    settings = resolve(
        layers_from([*flags, "--data.image_size=112", "--model.z_loss=1e-4", "--model.drop_path=0.1"])
    ).settings
    module = build_module(settings, classes=5)
    batch = module.blank_batch(2)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.compile(module.training_step, backend="eager", fullgraph=True)(batch).isfinite()


def test_speed_settings_take_effect_and_leave_the_result_alone():
    require(len(os.sched_getaffinity(0)) >= 2, "two cores")
    fit("plain", *SGD)
    flags = ["--speed.memory_format", "channels_last", "--speed.prefetch", 3, "--speed.bucket_mb", 1]
    fit("tuned", *SGD, *flags, "--speed.binding", "rank", "--data.num_workers", 1, *callback("Whereabouts"))
    first, second = (json.loads(Path(f"whereabouts-{rank}").read_text()) for rank in "01")
    assert not set(first["cores"]) & set(second["cores"])
    assert (first["worker_cores"], first["channels_last"], first["bucket_bytes"]) == (first["cores"], True, 1 << 20)
    assert weight_gap("plain", "tuned") < 1e-5
    fit("compressed", *SGD, "--speed.gradient_compression", "bf16")
    assert 1e-5 < weight_gap("plain", "compressed") < 1e-2


def test_split_keeps_workers_off_the_cores_that_train():
    require(len(os.sched_getaffinity(0)) >= 2, "two cores")
    fit("run", "--speed.binding", "split", "--data.num_workers", 1, *callback("Whereabouts"))
    found = json.loads(Path("whereabouts-0").read_text())
    assert len(found["cores"]) == 1
    assert sorted(found["cores"] + found["worker_cores"]) == sorted(os.sched_getaffinity(0))
