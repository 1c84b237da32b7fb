"""Optimizers and schedulers that a user chooses or brings, before and in real runs."""

import json
from pathlib import Path

import lightning.pytorch as pl
import pytest
import torch

from pretrain.errors import InputError
from pretrain.optim.steps import count_steps
from pretrain.recovery.changes import changes_between
from pretrain.recovery.history import Recipe
from pretrain.report.recipes import recipe_in
from pretrain.settings.data import DataSettings
from pretrain.settings.keys import flat_values
from pretrain.settings.model import ModelSettings
from pretrain.settings.schema import Settings
from pretrain.settings.trainer import TrainerSettings
from pretrain.training.optimization import describe_optimization, rehearse
from pretrain.training.trainer import build_module
from tests.commands import TINY, checkpoint, events, fit, pretrain, refusal, weight_gap
from tests.extensions import callback

OWN = "tests.training.own_optimizers"
EACH_STEP = ["--trainer.log_every_n_steps", 1, "--checkpoint.every_steps", 4, "--checkpoint.keep", 9]


def rehearsed(own=None, begun=None, **model):
    small = {"arch": "vit_tiny_patch16_224", "arch_kwargs": {"embed_dim": 8, "depth": 1, "num_heads": 1}}
    model = ModelSettings(**small, class_path=own and f"{OWN}.{own}", **model)
    settings = Settings(model=model, data=DataSettings(image_size=16), trainer=TrainerSettings(max_steps=9))
    steps = count_steps(settings, 5000)
    in_effect, warnings = rehearse(build_module(settings, 5, steps.learning_rate), steps, lambda: begun)
    recipe = Recipe(flat_values(settings), 9, "", None, in_effect=in_effect)
    return describe_optimization(model, steps, in_effect), "\n".join(warnings), recipe


def rates(run_dir):
    return {event["step"]: event["lr"] for event in events(run_dir, "metrics")}


@pytest.mark.parametrize(
    ("model", "line", "warning"),
    [
        ({}, "adamw, learning rate 0.001 after 20 steps of warm-up, then cosine", ""),
        ({"momentum": 0.5}, "adamw", "model.momentum has no effect, since AdamW does not take it"),
        ({"optimizer": "lion", "eps": 0.1}, "lion (betas [0.9, 0.99])", "model.eps has no effect"),
        ({"optimizer": {"class_path": "torch.optim.Rprop"}}, "torch.optim.Rprop", "model.weight_decay has no effect"),
        ({"schedule": "linear", "decay_rate": 0.5}, "then linear", "model.decay_rate has no effect"),
        (
            {"own": "Alone"},
            "SGD from configure_optimizers (momentum 0.5), learning rate 0.001",
            "leaves out network.cls_token",
        ),
        ({"own": "Alone"}, "then model.schedule cosine", "replace the rates in configure_optimizers"),
        ({"own": "Scheduled", "min_lr": 0.0}, "StepLR (step_size 2) each step", "takes the place of model.min_lr"),
        ({"own": "Scheduled", "frozen": ["blocks"]}, "StepLR (step_size 2) each step", ""),
        ({"own": "AddsItsGroup"}, "adamw", ""),
        ({"own": "Late"}, "or else model.lr and model.schedule", "only when training starts"),
        ({"own": "Late"}, "as configure_optimizers decides", "only when training starts"),
    ],
)
def test_the_plan_says_what_is_in_effect_and_what_is_not(model, line, warning):
    said, warned, _ = rehearsed(**model)
    assert line in said
    assert warning in warned if warning else not warned


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"own": "Two"}, "returns 2 optimizers"),
        ({"own": "Manual"}, "automatic_optimization"),
        ({"own": "Plateau"}, "ReduceLROnPlateau follows a metric"),
        ({"own": "Closure"}, "LBFGS needs a closure"),
        ({"own": "Nothing"}, "Nothing.configure_optimizers"),
        ({"own": "Scheduled", "init_args": {"frequency": 2}}, "in micro-batches"),
        ({"own": "Scheduled", "init_args": {"interval": "batch"}}, '"step" or "epoch"'),
    ],
)
def test_what_cannot_be_honoured_is_refused(model, message):
    with pytest.raises(InputError, match=message):
        rehearsed(**model)


def test_a_dry_run_refuses_it_too():
    assert "second derivatives" in refusal("fit", *TINY, "--dry_run", "--model.optimizer", "adahessian")


def test_what_a_resume_may_change():
    def fixed(old, new):
        return {each.key for each in changes_between(rehearsed(**old)[2], rehearsed(**new)[2]) if each.is_fixed}

    assert fixed({}, {"optimizer": "lion"}) == {"model.optimizer"}
    assert fixed({}, {"optimizer_kwargs": {"amsgrad": True}}) == {"model.optimizer_kwargs"}
    assert fixed({"optimizer": "lion"}, {"optimizer": "lion", "betas": (0.5, 0.5), "schedule": "linear"}) == set()
    assert fixed({"own": "Alone"}, {"own": "Alone", "lr": 0.1}) == set()
    assert fixed({"own": "Scheduled"}, {"own": "Scheduled", "lr": 0.1}) == {"model.lr"}


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        (["Scheduled"], [0.01 * 0.5 ** (step // 2) for step in range(12)]),
        (["Scheduled", "--model.init_args.interval", "epoch"], [0.01 * 0.5 ** (step // 4) for step in range(12)]),
    ],
    ids=["step", "epoch"],
)
def test_an_own_scheduler_sets_the_rate_and_resumes_exactly(own, expected):
    recipe = ["--model.class_path", f"{OWN}.{own[0]}", *own[1:], *EACH_STEP, "--trainer.limit_train_batches", 2]
    recipe += ["--data.micro_batch_size", 5, "--trainer.val_check_interval", 4, "--trainer.callbacks", SEEN]
    output = fit("whole", *recipe).output
    assert list(rates("whole").values()) == json.loads(Path("rates.json").read_text()) == pytest.approx(expected)
    assert "SGD from configure_optimizers (momentum 0.5); learning rate: StepLR" in output
    assert recipe_in(events("whole", "attempt_start")[0])["model.schedule"].startswith("StepLR")
    fit("forked", *recipe, "--ckpt_path", "whole/checkpoints/step-00000004.ckpt")
    assert weight_gap("whole", "forked") == 0


class RatesSeen(pl.Callback):
    """By the optimizer itself, as it steps."""

    def on_train_start(self, trainer, module):
        self.rates = []
        trainer.optimizers[0].register_step_pre_hook(lambda it, *_: self.rates.append(it.param_groups[0]["lr"]))

    def on_train_end(self, trainer, module):
        Path("rates.json").write_text(json.dumps(self.rates))


SEEN = json.dumps([{"class_path": "tests.training.test_optimization.RatesSeen"}])


def test_a_scheduler_on_our_optimizer_takes_the_guards_factor_and_is_on_the_card():
    recipe = ["--model.class_path", f"{OWN}.OneCycle", *EACH_STEP, "--trainer.callbacks", SEEN]
    fit("whole", *recipe)
    optimizer = torch.optim.AdamW([torch.zeros(1)])
    scheduler, expected = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=12), []
    for _ in range(12):
        expected += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    assert list(rates("whole").values()) == expected

    assert "total_steps 13" in refusal("fit", *TINY, "--run_dir", "whole", *recipe, "--trainer.max_steps", 13)

    cut = checkpoint("whole", "step-00000004.ckpt")
    cut["pretrain"]["remedies"]["lr_factor"] = 0.5
    torch.save(cut, "cut.ckpt")
    fit("cut", *recipe, "--ckpt_path", "cut.ckpt")
    assert list(rates("cut").values()) == json.loads(Path("rates.json").read_text()) == [0.5 * r for r in expected[4:]]
    pretrain("export", "whole", "out")
    assert "OneCycleLR (total_steps 12) each step from configure_optimizers" in Path("out/README.md").read_text()


def test_a_run_that_began_when_a_scheduler_was_overwritten_keeps_to_the_schedule():
    recipe = ["--model.class_path", f"{OWN}.Scheduled", *EACH_STEP]
    fit("new", *recipe, "--trainer.max_steps", 1)
    old = checkpoint("new")
    del old["pretrain"]["in_effect"], old["optimizer_states"][0]["param_groups"][0]["follows_scheduler"]
    torch.save(old, "old.ckpt")
    assert "keeps to it" in fit("run", *recipe, "--ckpt_path", "old.ckpt", "--trainer.max_steps", 3).output
    assert rates("run") == pytest.approx({step + 1: 1e-6 + (1e-3 - 1e-6) * step / 4 for step in (1, 2)})


def test_a_run_that_began_when_added_modules_were_not_trained_keeps_to_that():
    recipe = ["--model.class_path", f"{OWN}.Projected"]
    fit("new", *recipe, "--trainer.max_steps", 1)
    old = checkpoint("new")
    del old["pretrain"]["in_effect"], old["optimizer_states"][0]["param_groups"][2:]
    torch.save(old, "old.ckpt")
    for steps in (2, 3):
        assert "They stay frozen" in fit("run", *recipe, "--ckpt_path", "old.ckpt", "--trainer.max_steps", steps).output
    then, now = old["state_dict"], checkpoint("run")["state_dict"]
    assert {name for name in then if torch.equal(then[name], now[name])} == {"projection.weight", "projection.bias"}


class SameOnAllRanks(pl.Callback):
    def on_train_end(self, trainer, module):
        weights = module.all_gather(torch.cat([each.detach().flatten() for each in module.parameters()]))
        assert torch.equal(*weights)


@pytest.mark.slow
def test_an_optimizer_that_draws_trains_an_added_module_alike_on_all_ranks_and_resumes_exactly():
    recipe = ["--model.optimizer", "lookahead_kron", "--model.class_path", f"{OWN}.Projected", "--trainer.devices", 2]
    recipe += [*EACH_STEP, "--trainer.max_steps", 8, *callback("NanGradient", steps=[2], rank=1)]
    recipe += ["--trainer.callbacks+", json.dumps({"class_path": "tests.training.test_optimization.SameOnAllRanks"})]
    recipe += ["--model.frozen", "[patch_embed]"]  # Kron takes seconds for a weight of four dimensions
    eager = {"TORCHDYNAMO_DISABLE": "1"}
    fit("whole", *recipe, env=eager)
    fit("forked", *recipe, "--ckpt_path", "whole/checkpoints/step-00000004.ckpt", env=eager)
    assert weight_gap("whole", "forked") == 0
    then, now = (checkpoint("whole", name)["state_dict"] for name in ("step-00000004.ckpt", "last.ckpt"))
    assert not torch.equal(then["projection.weight"], now["projection.weight"])
