import shutil
import subprocess
from pathlib import Path

import pytest

from pretrain.errors import InputError
from pretrain.settings.configs import SHIPPED_CONFIGS
from pretrain.settings.layers import layers_from
from pretrain.settings.resolve import resolve
from tests.commands import ROOT


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def settings_of(config):
    return resolve(layers_from(["--config", config])).settings


def test_a_shipped_config_is_found_by_name_whatever_folders_are_here():
    Path("smoke").mkdir()
    assert settings_of("smoke") == settings_of(str(ROOT / "configs/smoke.yaml"))


def test_a_config_wins_over_its_parents_and_a_later_parent_over_an_earlier_one():
    write(
        {
            "a/mine.yaml": "model: {eps: 0.3}\nextends: [finetune/imagenet, ../b/one.yaml]",
            "b/one.yaml": "extends: two.yaml\nmodel: {eps: 0.1, lr: 0.1}",
            "b/two.yaml": "model: {lr: 0.2, momentum: 0.2}",
        }
    )
    model = settings_of("a/mine.yaml").model
    assert (model.eps, model.lr, model.momentum, model.warmup_lr) == (0.3, 0.1, 0.2, 1e-4)


def test_a_parent_that_was_already_read_counts_again_where_it_is_named():
    write({"a.yaml": "extends: [visualatom-21k-tiny, parts/pretrain-21k]"})
    assert settings_of("a.yaml").model.arch == "deit_base_patch16_224"


def test_a_child_sets_aside_what_would_override_it():
    write({"a.yaml": "extends: visualatom-21k\nmodel: {warmup_epochs: 1}"})
    assert settings_of("a.yaml").model.warmup_steps is None


def test_edits_to_a_copy_of_configs_count_and_a_copied_recipe_works_anywhere():
    shutil.copytree(SHIPPED_CONFIGS, "lab/configs")
    shutil.copy("lab/configs/finetune/cifar100.yaml", "alone.yaml")
    write({"lab/configs/parts/deit.yaml": "extends: parts/deit\nmodel: {drop_path: 0.3}"})
    edited = settings_of("lab/configs/finetune/cifar100.yaml").model
    assert (edited.drop_path, edited.lr, settings_of("alone.yaml").model.drop_path) == (0.3, 0.015, 0.1)
    Path("lab/configs").rename("configs")
    assert settings_of("finetune/cifar100").model == settings_of("alone.yaml").model == edited


def test_a_linked_config_finds_the_parents_beside_the_file_itself():
    write({"far/a.yaml": "extends: b.yaml", "far/b.yaml": "model: {lr: 0.5}"})
    Path("link.yaml").symlink_to("far/a.yaml")
    assert settings_of("link.yaml").model.lr == 0.5


def test_a_runs_config_needs_no_other_file(tiny_run):
    assert len(layers_from(["--config", str(tiny_run / "config.yaml")])) == len(["the config", "the flags"])


@pytest.mark.parametrize(
    ("extends", "message"),
    [
        ("visualatom21k", "a.yaml:2: there is no config named visualatom21k. Did you mean visualatom-21k?"),
        ("cifar10", "Did you mean finetune/cifar10?"),
        ("typo", "For the file, write typo.yaml"),
        ("tpyo.yaml", "typo.yaml?"),
        ("configs/smoke.yaml", "does not exist. To take it by name, write smoke."),
        ("run", "Did you mean run/config.yaml?"),
        ("typo.yaml", "typo.yaml:2: there is no setting model.lrr"),
        ("a.yaml", "a.yaml:2: these configs extend each other in a circle"),
        ("back.yaml", "back.yaml:1: these configs extend each other in a circle"),
        ("[smoke, 3]", "a.yaml:2: extends takes a name or a path, or a list of them, not 3."),
        ("", "a.yaml:2: extends is empty"),
        ("{smoke: true}", "extends takes a name"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_line(extends, message):
    write({"typo.yaml": "model:\n  lrr: 1", "back.yaml": "extends: a.yaml", "run/config.yaml": "run_dir: run"})
    write({"a.yaml": f"run_dir: a\nextends: {extends}"})
    with pytest.raises(InputError) as error:
        settings_of("a.yaml")
    assert message in str(error.value)


@pytest.mark.parametrize(
    "extends",
    [
        "extends: [smoke, '../../../far off/b.yaml', parts/own]  # not ../../../unused/d.yaml",
        'extends:\r\n  # a comment\r\n  - smoke\r\n  - ../../../far off/b.yaml\r\n  - "parts/own"\r\nrun_dir: a\r\n',
    ],
)
def test_the_launch_scripts_bind_the_folder_of_every_file_that_is_read(extends, tmp_path):
    write({"lab/configs/deep/a.yaml": extends, "lab/configs/parts/own.yaml": "run_dir: b", "unused/d.yaml": ""})
    write({"far off/b.yaml": "extends: ../farther/c.yaml", "farther/c.yaml": "run_dir: c", "work/empty": ""})
    config = str(tmp_path / "lab/configs/deep/a.yaml")
    code = """. "$0/lib/base.sh"; . "$0/lib/container.sh"; arguments=("$@"); ask_pretrain() { :; }
        derive_binds; realpath "${folders[@]}" """
    command = ["bash", "-c", code, ROOT / "launch", "--config", "smoke", "--config", config]
    bound = subprocess.run(command, cwd="work", capture_output=True, text=True, check=True).stdout.splitlines()
    read = {Path(each.origin).parent.resolve() for layer in layers_from(["--config", config]) for each in layer}
    needed = {folder for folder in read if not folder.is_relative_to(SHIPPED_CONFIGS.resolve())}
    assert len(needed) >= 2
    assert all(any(folder.is_relative_to(each) for each in bound) for folder in {*needed, tmp_path / "far off"})
    assert not any((tmp_path / "unused").is_relative_to(each) for each in bound)
