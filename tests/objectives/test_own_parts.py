"""The manual's own examples, and users' mistakes."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import timm
import torch

from pretrain import read_predictions
from pretrain.errors import InputError
from pretrain.models.formats.stored import under
from pretrain.models.weights.opening import FirstWeights
from pretrain.runs.scores import is_reserved
from pretrain.settings.layers import layers_from
from pretrain.settings.resolve import resolve
from pretrain.training.preflight import check, cost_of
from pretrain.training.trainer import build_module
from tests.commands import TINY, actions, checkpoint, events, fit, pretrain, printed_scores, refusal, result, weight_gap
from tests.extensions import callback
from tests.faults import fault
from tests.manual.pages import blocks
from tests.samples import numbered_images, write_folders

OWN = "tests.objectives.own"
ROTATION = ["--objective.class_path", "rotation.Rotation"]
DRAWN = ["--predict.images", "visualatom-1k"]
SGD = ["--model.optimizer", "sgd", "--model.drop_path", 0, "--model.arch_kwargs.proj_drop_rate", 0]


@pytest.fixture(autouse=True)
def _examples():
    for block in (*blocks("extending"), *blocks("guides/own-model")):
        if name := block.file_name():
            Path(name).write_text(block.text)


def own_callback(name, **arguments):
    return ["--trainer.callbacks+", json.dumps({"class_path": f"{OWN}.{name}", "init_args": arguments})]


def module_of(*flags):
    return build_module(resolve(layers_from([*map(str, TINY), *flags])).settings, 6)


def test_an_objective_with_a_head_survives_a_kill_and_exports_its_backbone(says):
    fit("unbroken", *ROTATION)
    fit("killed", *ROTATION, "--checkpoint.every_steps", 3, *fault("Crash", step=9, how="SIGKILL", times=1))
    assert len(events("killed", "attempt_start")) == 2
    assert weight_gap("unbroken", "killed") == 0
    last, scores = checkpoint("killed"), result("killed")
    assert "network.head.weight" not in last["state_dict"]
    assert len(last["optimizer_states"][0]["state"]) == len(last["state_dict"])  # the head is trained too
    assert "top1" not in scores
    assert scores["val_loss"] == scores["best_val_loss"] == pytest.approx(np.log(4), abs=0.1)
    says("export", "killed", "backbone")
    exported = timm.create_model("local-dir:backbone", pretrained=True).state_dict()
    torch.testing.assert_close(dict(exported), under("network.", last["state_dict"]), rtol=0, atol=0)
    for command in ("status", "report"):
        assert re.search(r"(?s)val_loss.* 1\.\d\d", said := says(command, "killed"))
        assert "top" not in said.lower()


def test_an_overflow_in_an_objectives_head_is_healed(says):
    fit(
        "run",
        *ROTATION,
        "--trainer.precision",
        "fp16",
        "--trainer.max_steps",
        30,
        *own_callback("HeadOverflows", step=4),
    )
    assert actions("run") == ["promotion"]
    (promoted,) = checkpoint("run")["pretrain"]["remedies"]["fp32_modules"]
    assert promoted.startswith("objective.head")
    assert np.isfinite(result("run")["val_loss"])
    assert "32 features" in says("predict", "--model.init_from", "run", *DRAWN, "--predict.features")


def test_predictions_are_what_validation_scores_and_need_the_runs_own_view(says):
    own = ["--objective.class_path", f"{OWN}.Tempered", "--model.ema_decay", 0.5, "--checkpoint.monitor", "ema_top1"]
    fit("run", *own, "--trainer.max_steps", 1, "--data.val", write_folders(Path("val"), *numbered_images(6)))
    pretrain("predict", "--config", "run/config.yaml", "--predict.output", "p.npy")
    labels = [int(row["label"]) for row in read_predictions("p.files.csv")]
    assert -np.log(np.load("p.npy")[range(6), labels]).mean() == pytest.approx(result("run")["val_loss"], rel=1e-4)
    refused = says("predict", "--model.init_from", "run", *DRAWN, expect=2)
    assert all(part in refused for part in ("an evaluation view of its own", "run/config.yaml", " ".join(own[:2])))
    assert "evaluation view of its own" in says("export", "run", "out")


def test_validate_repeats_the_draws_of_the_runs_validation():
    fit("run", "--objective.class_path", f"{OWN}.Noisy", "--trainer.max_steps", 1)
    scores = printed_scores(pretrain("validate", "--config", "run/config.yaml"))
    assert scores["val_loss"] == pytest.approx(result("run")["val_loss"])


def test_no_metric_can_take_a_name_that_the_results_use(tiny_run):
    stored = {*result(tiny_run), *events(tiny_run, "validation")[0], "reason", "stopped_by"}
    assert {name for name in stored if not is_reserved(name)} == {"top1", "top5", "balanced_top1", "macro_f1"}


def test_named_views_and_a_teacher_are_the_same_on_any_layout_and_sit_out_a_skipped_step():
    flags = [*SGD, "--objective.class_path", f"{OWN}.Taught", *callback("NanGradient", steps=[3])]
    fit("one", *flags)
    fit("cut", *flags, "--trainer.devices", 2, "--data.micro_batch_size", 3)
    assert weight_gap("one", "cut") < 1e-5
    assert checkpoint("cut")["state_dict"]["objective.updates"] == 11
    assert result("one")["val_loss"] == pytest.approx(result("cut")["val_loss"], rel=1e-4)


def test_a_teacher_starts_from_the_first_weights(tiny_run):
    module = module_of("--objective.class_path", f"{OWN}.Taught", "--model.init_from", str(tiny_run))
    module.initialise(FirstWeights(module.settings.model), [], "", are_folders=False)
    assert module.objective.teacher.pos_embed.equal(checkpoint(tiny_run)["state_dict"]["network.pos_embed"])


def test_metrics_count_each_image_once_and_one_picks_the_best():
    metrics = {
        "sure": "confidence.Confidence",
        "recall": {"class_path": "torchmetrics.classification.MulticlassRecall"},
    }
    flags = ["--metrics", json.dumps(metrics), "--checkpoint.monitor", "sure", "--trainer.val_check_interval", 4]
    fit("run", *flags, "--trainer.devices", 2, "--data.micro_batch_size", 4, *own_callback("KeepsOutputs"))
    rows = [row for rank in "01" for row in json.loads(Path(f"outputs-{rank}").read_text())]
    logits, labels = map(np.array, zip(*rows, strict=True))
    shares, scores = np.exp(logits) / np.exp(logits).sum(1, keepdims=True), result("run")
    assert len(rows) == 18
    assert scores["sure"] == pytest.approx(shares[range(18), labels].mean())
    assert scores["recall"] == pytest.approx(np.mean([np.mean(logits[labels == c].argmax(1) == c) for c in range(6)]))
    assert scores["best_sure"] == max(each["sure"] for each in events("run", "validation"))


def test_a_metric_that_keeps_lists_is_gathered_though_a_rank_has_no_image():
    flags = [*SGD, "--metrics.auroc", "torchmetrics.classification.MulticlassAUROC", "--trainer.max_steps", 1]
    fit("one", *flags)
    fit("two", *flags, "--trainer.devices", 2)
    assert result("two")["auroc"] == pytest.approx(result("one")["auroc"])


def test_a_subclass_has_its_modules_trained_and_its_hooks_beside_ours():
    output = fit("run", "--model.class_path", f"{OWN}.Projected", "--model.init_args.spare", "true").output
    assert not torch.equal(torch.load("first-projection.pt"), checkpoint("run")["state_dict"]["projection.weight"])
    assert "the loss does not use spare.weight" in output
    assert result("run")["top1"] == pytest.approx(100 * int(Path("right").read_text()) / 18)
    assert len({each["lr"] for each in events("run", "metrics")}) == 7


def test_on_several_ranks_an_unused_module_is_refused_by_name():
    flags = ["--model.class_path", f"{OWN}.Projected", "--model.init_args.spare", "true", "--trainer.devices", 2]
    assert "does not use spare.weight" in refusal("fit", *TINY, "--run_dir", "run", *flags)


def test_the_memory_estimate_counts_the_objectives_passes_and_views():
    plain, turned = cost_of(module_of()), cost_of(module_of(*ROTATION))
    assert turned.flops_per_image == pytest.approx(4 * plain.flops_per_image, rel=0.05)
    assert turned.activation_bytes_per_image > 3.5 * plain.activation_bytes_per_image
    assert cost_of(module_of("--data.views.class_path", "pairs.Pairs")).loader_bytes_per_image == 2 * 3 * 14**2 + 4


def test_an_objective_is_traced_without_a_graph_break():
    module = module_of(*ROTATION)
    assert torch.compile(module.training_step, backend="eager", fullgraph=True)(module.blank_batch(2)).isfinite()


def test_a_mean_in_place_of_the_sum_is_warned_of():
    assert "looks like a mean" in check(module_of("--objective.class_path", f"{OWN}.Mean"))[-1]
    assert not any("warning" in note for note in check(module_of(*ROTATION)))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"--objective.class_path {OWN}.Broken", r"Broken fails on blank images: .*own.py:\d+: .*absent"),
        (f"--objective.class_path {OWN}.Unscorable", r"in validation .*evaluate.*own.py:\d+: .*mask"),
        (f"--objective.class_path {OWN}.WithoutLoss", "the outputs and the loss"),
        (f"--objective.class_path {OWN}.WithoutArguments", "must take network and settings"),
        (f"--objective.class_path {OWN}.WithoutSuper", "must call super"),
        (f"--objective.class_path {OWN}.WithFunction", "instance of torchmetrics.Metric"),
        (f"--data.views.class_path {OWN}.Failing", r"views fail .*own.py:\d+: .*pixels"),
        (f"--objective.class_path {OWN}.Counting", "changes seen.*after_step"),
        (f"--objective.class_path {OWN}.Keeping", "keeps the network"),
        (f"--objective.class_path {OWN}.Mean --model.class_path tests.extensions.ConstantLoss", "would not be used"),
        (f"--model.class_path {OWN}.Loading", "train_dataloader would not be used"),
        (f"--data.views.class_path {OWN}.Floats", "must give uint8 pixels of 14 x 14.*float64"),
        ("--metrics.step confidence.Confidence", "cannot be called step"),
        ("--metrics.pairs torchmetrics.classification.MulticlassConfusionMatrix", "must compute one number"),
        ("--checkpoint.monitor accuracy", "no score accuracy"),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_training(flags, message):
    def prepare():
        cost_of(module := module_of(*flags.split()))
        check(module)
        module.monitored(has_validation_set=True)

    with pytest.raises(InputError, match=message):
        prepare()
