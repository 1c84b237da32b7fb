"""A head without names: its rows are matched to class folders as the library that trained it numbered them."""

import json
import random
from pathlib import Path

import pytest
import torch
from timm.data import ImageNetInfo
from timm.data.readers.reader_image_folder import find_images_and_targets
from torchvision.datasets.folder import find_classes
from torchvision.models import ResNet18_Weights

from pretrain.cli.main import main
from pretrain.errors import InputError
from pretrain.host.paths import natural_order
from pretrain.models.formats.foreign import foreign_weights
from pretrain.models.formats.stored import StoredWeights
from pretrain.models.weights.heads import choose_head, unnamed_rows, with_classes
from tests.commands import pretrain, printed_scores
from tests.models.networks import VIT, trained
from tests.samples import encoded, photo


def unnamed(size, **known):
    return StoredWeights("old", {"head.weight": torch.zeros(size, 2)}, **known)


def folders(root, names):
    for name in names:
        Path(root, name).mkdir(parents=True)
        Path(root, name, "a.png").write_bytes(encoded(photo((32, 32))))


@pytest.mark.parametrize("seed", range(10))
def test_the_rows_are_those_of_timm_and_of_torchvision(seed):
    draws = random.Random(seed)
    names = {"".join(draws.choices("aBZ_é0129", k=3)).lstrip("0") + "x" for _ in range(9)}
    folders("d", classes := sorted(names, key=natural_order))
    for order, places in (("timm", find_images_and_targets("d")[1]), ("torchvision", find_classes("d")[1])):
        head = choose_head(with_classes(unnamed(len(classes)), None, order), classes, "", True)
        assert (head.rows, head.notes) == ([places[name] for name in classes], [])


def test_an_unknown_order_keeps_timms_and_names_both():
    rows, (note,) = unnamed_rows(unnamed(3), 3, ["1", "2", "10"], [0, 1, 2])
    assert rows == [0, 1, 2]
    assert note.startswith("warning")
    assert "timm's order: 2 = 1, 10 = 2. --model.class_order torchvision gives 2 = 2, 10 = 1" in note
    assert unnamed_rows(unnamed(3), 3, ["0", "1", "2"], [0, 1, 2]) == ([0, 1, 2], [])


def test_a_split_that_lacks_classes_is_a_guess_in_either_order():
    folders("d", map(str, range(12)))
    rows, (note,) = unnamed_rows(unnamed(12, class_order="torchvision"), 12, ["2", "11"], [2, 11])
    assert rows == [find_classes("d")[1][name] for name in ("2", "11")]
    assert "guessed that its 12 classes were named 0 to 11" in note


@pytest.mark.parametrize(
    ("size", "are_folders", "is_reordered", "warns"),
    [(12, True, True, True), (12, False, False, True), (1000, True, False, True), (1000, False, False, False)],
    ids=["folders", "a table", "ImageNetV2", "ImageNet's val.txt"],
)
def test_numbers_that_may_be_the_heads_own_are_reordered_only_as_folders(size, are_folders, is_reordered, warns):
    weights, classes = unnamed(size, class_order="torchvision"), list(map(str, range(size)))
    head = choose_head(weights, classes, "", True, are_folders)
    assert (head.rows[2] != 2, [note[:7] for note in head.notes]) == (is_reordered, ["warning"] * warns)
    asked = choose_head(with_classes(weights, None, "torchvision"), classes, "", True, are_folders)
    assert (asked.rows[2], asked.notes) == (sorted(classes).index("2"), [])


def test_classes_that_the_file_lists_give_the_order():
    content = {"model": {"head.weight": torch.zeros(3, 2)}, "class_to_idx": {"a": 2, "b": 0, "c": 1}}
    assert choose_head(foreign_weights(Path("a"), content), [*"abc"], "", True)[::2] == ([2, 0, 1], [])


def test_imagenets_usual_lists_become_its_synsets():
    synsets, words = ImageNetInfo().label_names(), ResNet18_Weights.DEFAULT.meta["categories"]
    Path("a.txt").write_text("\n".join(words))
    Path("a.json").write_text(json.dumps(dict(enumerate(zip(synsets, words, strict=True)))))
    assert [with_classes(unnamed(1000), name, None).classes for name in ("a.txt", "a.json")] == [synsets] * 2


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "pug \r\nBengal, spotted\r\n猫\r\n\r\n"),
        ("a.txt", "pug\rBengal, spotted\r猫"),
        ("a.csv", 'pug\r\n"Bengal, spotted"\r\n猫\r\n'),
        ("a.json", '["pug", "Bengal, spotted", "猫"]'),
        ("a.JSON", '{"猫": 2, "pug": 0, "Bengal, spotted": 1}'),
        ("a.json", '{"2": "猫", "0": "pug", "1": "Bengal, spotted"}'),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_names_the_classes(name, text, encoding):
    Path(name).write_bytes(text.encode(encoding))
    assert with_classes(unnamed(3), name, None).classes == ["pug", "Bengal, spotted", "猫"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", b"name\na\nb\nc", "has 4 names, but old has a head of 3"),
        ("a.txt", b"a\n\nc", "no name for class 1"),
        ("a.txt", b"\na\nb\nc", "no name for class 0"),
        ("a.txt", b"a\nb\na", "has a twice"),
        ("a.txt", b"a\nb\n\xe9", "a.txt:3: this is not UTF-8"),
        ("a.txt", "a\nb\nc".encode("utf-16-le"), "file in UTF-8"),
        ("a.json", b'{"a": 1, "b": 2, "c": 3}', "no name for class 0"),
    ],
)
def test_names_that_do_not_fit_are_refused(name, text, message):
    Path(name).write_bytes(text)
    with pytest.raises(InputError, match=message):
        with_classes(unnamed(3), name, None)


def test_validate_scores_deits_head_in_torchvisions_order_and_a_file_overrules_it(capsys):
    folders("val", ["2", "10", "a"])
    Path("val/2/b.png").write_bytes(Path("val/2/a.png").read_bytes())
    network = trained(VIT, classes=3)
    network.head.bias.data[find_classes("val")[1]["2"]] = 100
    args = {"model": VIT[0], "input_size": 32, "eval_crop_ratio": 0.875}
    torch.save({"model": network.state_dict(), "args": args}, "a.pth")
    kwargs = ["--model.arch_kwargs", json.dumps(VIT[1]), "--data.num_workers=0"]
    command = pretrain("validate", "--model.init_from=a.pth", "--data.val=val", *kwargs)
    assert printed_scores(command)["top1"] == 50
    assert "in torchvision's order, as DeiT's script does" in command.output
    order = ["--model.class_order=torchvision", "--predict.images=val", "--predict.top_k=1"]
    pretrain("predict", "--model.init_from=a.pth", *order, *kwargs)
    assert Path("predictions.csv").read_text().splitlines()[1].split(",")[1:3] == ['"2"', '"2"']
    Path("names.txt").write_text("10\n2\nb")
    flags = ["--model.init_from=a.pth", "--data.val=val", "--model.class_names=names.txt", "--dry_run"]
    assert main(["validate", *flags, *kwargs]) == 2
    assert "not trained on: a. Its 3 classes are 10, 2, b" in capsys.readouterr().err
