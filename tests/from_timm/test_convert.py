import io
import sys
from pathlib import Path

import pytest
import yaml

import pretrain
from pretrain.cli.main import main
from pretrain.errors import InputError
from pretrain.settings.keys import flat_values
from pretrain.settings.layers import layer_of
from pretrain.settings.resolve import resolve
from pretrain.settings.timm_flags import CURRENT

FLAGS = "--data-dir /sets/in --model test_vit --drop-path 0.1 -b 64 --opt adamw --lr-base 1e-3 --aa rand-m9 --amp"
SAVED = {"data_dir": "/sets/in", "model": "test_vit", "drop_path": 0.1, "batch_size": 64, "opt": "adamw"}
SAVED |= {"lr_base": 1e-3, "aa": "rand-m9", "amp": True}


def settings_of(text):
    return flat_values(resolve([layer_of(yaml.safe_load(text), "the config")]).settings)


def converted(flags, gpus=1):
    return settings_of(pretrain.convert(f"train.py --model test_vit --drop-path 0 {flags}", gpus=gpus))


def test_what_a_command_leaves_out_has_timms_defaults_and_not_ours():
    expected = {"model.optimizer": "sgd", "model.nesterov": True, "model.weight_decay": 2e-5, "model.lr": 0.05}
    expected |= {"trainer.max_epochs": 300, "trainer.precision": "fp32", "data.global_batch_size": 128}
    expected |= {"data.augment.rand_augment": None, "data.augment.mixup_alpha": 0, "data.augment.erase_prob": 0}
    assert {key: converted("")[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("flags", "batch", "rate"),
    [
        ("-b 32 --grad-accum-steps 4", 1024, 0.4),
        ("-b 128 --opt adamw --lr-base 1e-3", 1024, 2e-3),
        ("-b 128 --opt lamb --lr-base 1e-3 --lr-base-scale linear --lr-base-size 512", 1024, 2e-3),
        ("-b 16 --lr 0.3 --lr-base 1e-3", 128, 0.3),
    ],
)
def test_the_batch_and_the_rate_are_those_of_all_gpus(flags, batch, rate):
    found = converted(flags, gpus=8)
    assert (found["data.global_batch_size"], found["model.lr"]) == (batch, pytest.approx(rate))


@pytest.mark.parametrize(
    ("flags", "size", "mean", "value_range"),
    [
        ("--img-size 64", 64, [0.5] * 3, None),
        ("--input-size 1 32 96 --mean 0.2 --std 0.3", [32, 96], [0.2], None),
        ("--img-size 32 --in-chans 5", 32, [0.5] * 5, [0, 255]),
    ],
)
def test_the_input_has_timms_shape(flags, size, mean, value_range):
    data = yaml.safe_load(pretrain.convert(f"python train.py --model test_vit --drop-path 0 {flags}"))["data"]
    assert (data["image_size"], data["mean"], data.get("value_range")) == (size, mean, value_range)


def test_the_model_gives_what_the_arguments_leave_to_it():
    found = settings_of(pretrain.convert("python train.py --model swin_tiny_patch4_window7_224 --pretrained"))
    assert (found["model.drop_path"], found["data.eval_crop"]) == (0.1, 0.9)
    assert found["model.init_from"] == "hf-hub:timm/swin_tiny_patch4_window7_224.ms_in1k"


@pytest.mark.parametrize(
    "text",
    [
        f"torchrun --nproc-per-node 4 train.py {FLAGS}",
        f"$ torchrun --nnodes=2 --nproc_per_node=2 train.py {FLAGS.replace('-b 64', '--batch=64')} 2>&1 | tee log",
        f"./distributed_train.sh 4 {FLAGS.removeprefix('--data-dir ')}",
        "#!/bin/bash\r\ncd timm  # train.py\r\n./distributed_train.sh 4 " + FLAGS.replace(" --", " \\ \r\n  --"),
    ],
)
def test_a_command_as_people_paste_it_gives_the_config_of_its_file(text, says, monkeypatch):
    Path("args.yaml").write_text(yaml.dump(SAVED), "utf-8-sig")
    Path("job.sh").write_bytes(text.encode())
    expected = settings_of(pretrain.convert(".", gpus=4))
    assert settings_of(pretrain.convert(text)) == settings_of(pretrain.convert("job.sh")) == expected
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert says("convert").startswith(pretrain.convert(text))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_that_windows_saved_give_the_same_config(encoding):
    expected = settings_of(pretrain.convert(FLAGS, gpus=1))
    for name, text in (("args.yaml", yaml.dump(SAVED)), ("job.txt", f"python train.py {FLAGS}\n")):
        Path(name).write_text(text, encoding, newline="\r\n")
        assert settings_of(pretrain.convert(name, gpus=1)) == expected


def test_flags_win_over_timms_own_config():
    Path("base.yaml").write_text(yaml.dump(SAVED))
    found = settings_of(pretrain.convert("python train.py -c base.yaml -b 8"))
    assert (found["data.global_batch_size"], found["model.optimizer"]) == (8, "adamw")


def _other_value(name, default):
    own = {"model": "test_vit2", "input_size": [3, 32, 32], "decay_milestones": [1], "lr_base_scale": "sqrt"}
    if name in own:
        return own[name]
    if isinstance(default, list):
        return [_other_value("", each) for each in default]
    if isinstance(default, bool | dict):
        return True if default is False else {"some": 1}
    kind = default if isinstance(default, type) else type(default)
    return {str: "other", int: 7, float: 0.35}[kind]


@pytest.mark.parametrize("context", [{}, {"mixup": 0.8, "reprob": 0.2, "model_ema": True, "opt": "adamw", "lr": 1}])
def test_no_argument_is_dropped_in_silence(context):
    base = {"model": "test_vit", "drop_path": 0.0, "data_dir": "/sets/in"} | context
    plain = pretrain.convert(yaml.dump(base), gpus=1)
    silent = [
        name
        for name, default in CURRENT.items()
        if (other := _other_value(name, default)) != base.get(name)
        and pretrain.convert(yaml.dump(base | {name: other}), gpus=1) == plain
    ]
    assert silent == []


@pytest.mark.parametrize(("release", "rate"), [(None, 0), ("0.6", 0.2)])
def test_drop_connect_counts_only_where_timm_still_read_it(release, rate):
    text = pretrain.convert("python train.py --model test_vit --drop-connect 0.2", timm=release)
    assert settings_of(text)["model.drop_path"] == rate


def test_what_is_lost_is_in_the_config_and_on_the_terminal(capsys):
    assert main(["convert", f"python train.py {FLAGS} --jsd --sched plateau --wieght-decay 1"]) == 0
    for stream in capsys.readouterr():
        assert all(f"not carried over: {each}" in stream for each in ("--jsd", "--sched plateau", "--wieght"))
        assert "Did you mean --weight-decay?" in stream


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (f"srun python train.py {FLAGS}", "--gpus 8"),
        ("python train.py -b $BATCH", "shell variable"),
        ("python train.py --model test_vitt", "Did you mean test_vit"),
        ("python train.py \u2013epochs 3", "word processor"),
        ("python train.py --epochs 0", "above 0"),
        ("python train.py a; python train.py b", "one at a time"),
        ("model: {arch: vit}", "pretrain fit --config"),
        pytest.param("python train.py --epochs 0" + "\n" * 20_000 + "date", "above 0", id="many blank lines"),
        ("nowhere.yaml", "nowhere.yaml"),
    ],
)
def test_bad_input_is_named(source, cause):
    with pytest.raises(InputError, match=cause):
        pretrain.convert(source)


@pytest.mark.parametrize("words", [["--config", "args.yaml"], FLAGS.split(), ["-b", "4"]], ids=str)
def test_fit_points_to_convert_in_one_line(words, says):
    Path("args.yaml").write_text(yaml.dump(SAVED))
    (line,) = says("fit", *words, expect=2).splitlines()
    assert "`pretrain convert " in line


def test_timms_muon_stays_timms():
    chosen = converted("--opt muon --opt-kwargs ns_steps=4")["model.optimizer"]
    assert chosen == {"class_path": "timm.optim.Muon", "init_args": {"momentum": 0.9, "ns_steps": 4}}
