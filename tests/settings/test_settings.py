import inspect
import json
import math
import re
from dataclasses import fields
from fractions import Fraction
from pathlib import Path

import lightning.pytorch as pl
import numpy as np
import pytest
from jsonargparse import ArgumentParser
from jsonargparse.typing import ClosedUnitInterval, PositiveFloat, PositiveInt

from pretrain.errors import InputError
from pretrain.settings.keys import KEYS, flat_values, nested, settings_help
from pretrain.settings.layers import layer_of, layers_from
from pretrain.settings.ranges import Positive
from pretrain.settings.resolve import resolve
from pretrain.settings.trainer import REFUSED, TrainerSettings
from pretrain.settings.yaml_text import dump_yaml


def resolved(*arguments, **configs):
    for name, text in configs.items():
        Path(f"{name}.yaml").write_text(text)
    return resolve(layers_from([*arguments, *(f"--config={name}.yaml" for name in configs)]))


def test_flags_beat_a_later_config_and_a_later_config_an_earlier_one():
    model = resolved(
        "--model.lr", "0.3", a="model: {lr: 0.1, eps: 0.1, momentum: 0.1}", b="model.eps: 0.2"
    ).settings.model
    assert (model.lr, model.eps, model.momentum) == (0.3, 0.2, 0.1)


def test_mappings_merge_and_null_clears_them():
    config = "model: {arch_kwargs: {a: 1, b: 2}}"
    merged = resolved("--model.arch_kwargs", '{"b": 3}', "--model.arch_kwargs.c=[4]", a=config).settings
    assert merged.model.arch_kwargs == {"a": 1, "b": 3, "c": [4]}
    assert resolved("--model.arch_kwargs", "null", a=config).settings.model.arch_kwargs == {}


def test_a_flag_that_would_have_no_effect_sets_the_earlier_setting_aside_and_says_so():
    config = "model: {arch: vit, arch_kwargs: {depth: 1}}\ntrainer: {max_steps: 5}"
    given = resolved("--model.arch", "resnet18", "--trainer.max_epochs", "2", a=config)
    settings, notes = given.settings, given.notes
    assert (settings.model.arch_kwargs, settings.trainer.max_steps, len(notes)) == ({}, None, 2)


@pytest.mark.parametrize("text", ["{000..009}.tar", "123", "a: b #c", "1e3", "[x]/*.tar", "no"])
def test_a_path_on_the_command_line_stays_as_typed(text):
    assert resolved("--data.train", text).settings.data.train == text


def test_written_settings_read_back_the_same():
    settings = resolved("--model.arch", "1e3", "--time_limit", "1:00:00", "--data.train.class_path", "a.B").settings
    assert resolved(a=dump_yaml(nested(flat_values(settings)))).settings == settings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model:\n  lrr: 1", "a.yaml:2: there is no setting model.lrr. Did you mean model.lr?"),
        ("max_epochs: 1", "Did you mean trainer.max_epochs?"),
        ("modle: {lr: 1}", "Did you mean model?"),
        ("model: {lr: fast}", "model.lr must be a number > 0, not 'fast'"),
        ("model: {lr: '0.1'}", "Remove the quotes"),
        ("model: {lr: .nan}", "model.lr must be"),
        ("model: {schedule: cosin}", "Did you mean cosine?"),
        ("data: {global_batch_size: true}", "whole number"),
        ("data: {mean: [124, 116, 104]}", "divide"),
        ("data: {augment: null}", "data.augment.enabled"),
        ("trainer: {accumulate_grad_batches: 4}", "data.micro_batch_size"),
        ("time_limit: 10:00", "24:00:00"),
        (f"run_dir: {'a' * 300}", "too long"),
        ("- a", "holds no settings"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(InputError) as error:
        resolved(a=text)
    assert message in str(error.value)


@pytest.mark.parametrize(("text", "kind"), [("1", int), ("1.0", float)])
def test_one_batch_is_told_from_all_batches(text, kind):
    assert type(resolved(a=f"trainer.limit_val_batches: {text}").settings.trainer.limit_val_batches) is kind


def test_jsonargparse_still_cannot_check_our_numbers():
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--batches", type=PositiveInt | ClosedUnitInterval)
    parser.add_argument("--lr", type=PositiveFloat)
    parser.add_argument("--eps", type=Positive)
    parsed = parser.parse_object({"batches": 1.0, "lr": math.inf, "eps": -1})
    assert (type(parsed.batches), parsed.lr, parsed.eps) == (PositiveInt, math.inf, -1)


def test_the_help_has_each_setting_with_its_default_its_text_and_its_type():
    text = settings_help()
    meaning = "Micro-batches that each data loader worker keeps ready."
    assert f"--speed.prefetch 2\n      {meaning} (a whole number >= 1" in text
    assert all(f"--{key} " in text for key in KEYS)


def test_all_mistakes_are_reported_together():
    with pytest.raises(InputError) as error:
        resolved("--dry-run", "--model.lr", "-1", a="data: {image_sise: 3}")
    assert len(str(error.value).splitlines()) == 3


def test_callbacks_can_be_added_to():
    added = resolved(
        "--trainer.callbacks+", "B", a=json.dumps({"trainer": {"callbacks": [{"class_path": "A"}]}})
    ).settings
    assert added.trainer.callbacks == [{"class_path": "A"}, {"class_path": "B"}]


def test_every_argument_of_lightnings_trainer_is_honoured_or_refused():
    ours = [field.name for field in fields(TrainerSettings)] + list(REFUSED)
    assert sorted(ours) == sorted(inspect.signature(pl.Trainer).parameters)


def test_overrides_from_python_mean_what_the_flags_do():
    overrides = {
        "model.lr": np.float64(0.5),
        "run_dir": Path("runs/a"),
        "data": {"image_size": np.int64(32), "mean": (0.5,), "std": np.array([0.25]), "train": Fraction},
        "data.val": {"class_path": Fraction, "init_args": {"root": Path("a"), "kind": Fraction}},
    }
    flags = """--model.lr 0.5 --run_dir runs/a --data.image_size 32 --data.mean [0.5] --data.std [0.25]
        --data.train.class_path fractions.Fraction --data.val.class_path fractions.Fraction
        --data.val.init_args.root a --data.val.init_args.kind fractions.Fraction"""
    assert repr(resolve([layer_of(overrides, "overrides")]).settings) == repr(resolved(*flags.split()).settings)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.lrr": 1}, "Did you mean model.lr?"),
        ({"model.lr": 1, "model": {"lr": 2}}, "model.lr is set twice"),
        ({"data": {"train": Fraction(1)}}, "data.train cannot be a Fraction object"),
        ({"data.train": type("Local", (), {})}, "Define it at the top level"),
    ],
)
def test_a_mistake_in_overrides_is_named(overrides, message):
    with pytest.raises(InputError, match=f"^overrides: .*{re.escape(message)}"):
        resolve([layer_of(overrides, "overrides")])


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--data.image_size 224 --model.qk_norm false",
        "--model.arch_kwargs.depth 3 --model.arch_kwargs.more.b 2",
        "--model.arch_kwargs null --model.arch_kwargs.depth 3",
        "--model.ema_decay null",
    ],
)
def test_inherited_values_lie_where_a_first_config_would(flags):
    theirs = {"model.arch_kwargs": {"depth": 2, "more": {"a": 1}}, "model.qk_norm": True, "model.ema_decay": 0.5}
    theirs |= {"data.image_size": 384, "data.mean": [0.5] * 3}
    given = resolved(*flags.split())
    assert given.inheriting(theirs, "weights") == resolved(*flags.split(), a=json.dumps(theirs)).settings
    with pytest.raises(InputError, match=r"weights: data\.std must be"):
        given.inheriting({"data.std": [0, 0, 0]}, "weights")
