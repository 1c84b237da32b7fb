import inspect
import json
from dataclasses import fields
from pathlib import Path

import lightning.pytorch as pl
import pytest

from pretrain.errors import InputError
from pretrain.settings.keys import flat_values, nested
from pretrain.settings.layers import layers_from
from pretrain.settings.resolve import resolve
from pretrain.settings.trainer import REFUSED, TrainerSettings
from pretrain.settings.yaml_text import dump_yaml


def resolved(*arguments, **configs):
    for name, text in configs.items():
        Path(f"{name}.yaml").write_text(text)
    return resolve(layers_from([*arguments, *(f"--config={name}.yaml" for name in configs)]))


def test_flags_beat_a_later_config_and_a_later_config_an_earlier_one():
    model = resolved("--model.lr", "0.3", a="model: {lr: 0.1, eps: 0.1, momentum: 0.1}", b="model.eps: 0.2")[0].model
    assert (model.lr, model.eps, model.momentum) == (0.3, 0.2, 0.1)


def test_mappings_merge_and_null_clears_them():
    config = "model: {arch_kwargs: {a: 1, b: 2}}"
    merged = resolved("--model.arch_kwargs", '{"b": 3}', "--model.arch_kwargs.c=[4]", a=config)[0]
    assert merged.model.arch_kwargs == {"a": 1, "b": 3, "c": [4]}
    assert resolved("--model.arch_kwargs", "null", a=config)[0].model.arch_kwargs == {}


def test_a_flag_that_would_have_no_effect_sets_the_earlier_setting_aside_and_says_so():
    config = "model: {arch: vit, arch_kwargs: {depth: 1}}\ntrainer: {max_steps: 5}"
    settings, notes = resolved("--model.arch", "resnet18", "--trainer.max_epochs", "2", a=config)
    assert (settings.model.arch_kwargs, settings.trainer.max_steps, len(notes)) == ({}, None, 2)


@pytest.mark.parametrize("text", ["{000..009}.tar", "123", "a: b #c", "1e3", "[x]/*.tar", "no"])
def test_a_path_on_the_command_line_stays_as_typed(text):
    assert resolved("--data.train", text)[0].data.train == text


def test_written_settings_read_back_the_same():
    settings = resolved("--model.arch", "1e3", "--time_limit", "1:00:00", "--data.train.class_path", "a.B")[0]
    assert resolved(a=dump_yaml(nested(flat_values(settings))))[0] == settings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model:\n  lrr: 1", "a.yaml:2: there is no setting model.lrr. Did you mean model.lr?"),
        ("max_epochs: 1", "Did you mean trainer.max_epochs?"),
        ("modle: {lr: 1}", "Did you mean model?"),
        ("model: {lr: fast}", "model.lr must be a number > 0, not 'fast'"),
        ("model: {lr: '0.1'}", "Remove the quotes"),
        ("model: {lr: .nan}", "model.lr must be"),
        ("model: {optimizer: adam}", "Did you mean adamw?"),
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


def test_all_mistakes_are_reported_together():
    with pytest.raises(InputError) as error:
        resolved("--dry-run", "--model.lr", "-1", a="data: {image_sise: 3}")
    assert len(str(error.value).splitlines()) == 3


def test_callbacks_can_be_added_to():
    added = resolved("--trainer.callbacks+", "B", a=json.dumps({"trainer": {"callbacks": [{"class_path": "A"}]}}))[0]
    assert added.trainer.callbacks == [{"class_path": "A"}, {"class_path": "B"}]


def test_every_argument_of_lightnings_trainer_is_honoured_or_refused():
    ours = [field.name for field in fields(TrainerSettings)] + list(REFUSED)
    assert sorted(ours) == sorted(inspect.signature(pl.Trainer).parameters)
