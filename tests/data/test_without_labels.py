import gzip
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import webdataset

from pretrain.augment.masks import Masking
from pretrain.augment.views import Picture, Views, build_views
from pretrain.cli.main import main
from pretrain.data.batches import TrainingBatches
from pretrain.data.inventory import differences, inventory_of
from pretrain.data.opening import open_source
from pretrain.data.order import SampleOrder, Shares
from pretrain.data.source import Source
from pretrain.data.splits import describe_source, training_parts, validation_split
from pretrain.data.tools import preview
from pretrain.data.tools.augmented import augmented_tiles
from pretrain.errors import InputError
from pretrain.settings.data import DataSettings
from tests.samples import encoded, numbered_images, write_folders, write_shards, write_tar

NAMES = ["a.png", "b c.png", "d, e.png", "f;g.png", 'h "i".png', "猫 2.png"]
EVERY = list(range(len(NAMES)))


def image(number):
    return encoded(np.full((4, 4), number, np.uint8))


def write(root, names):
    for number, name in enumerate(names):
        (path := Path(root, name)).parent.mkdir(parents=True, exist_ok=True)
        path.mkdir() if name.endswith("/") else path.write_bytes(image(number))
    return root


def opened(setting, key="data.train"):
    return open_source(setting, key, needs_labels=False)


def numbers(source):
    return sorted(int(source.picture(index).whole()[0, 0]) for index in range(len(source)))


def flat(root, names=NAMES):
    return write(root, names)


def nested(root, names=NAMES):
    return write(root, [*(folder + name for folder, name in zip(["", "x/", "x/y/z/"] * 2, names, strict=True)), "e/"])


def shards(root, names=NAMES):
    Path(root).mkdir()
    for first in (0, 3):
        write_tar(f"{root}/part-{first // 3}.tar", {names[at]: image(at) for at in range(first, first + 3)})
    return root


def listed(root, names=NAMES):
    Path(write(root, names), "list.txt").write_text("\n".join(names))
    return f"{root}/list.txt"


class Own(Source):
    def __len__(self):
        return len(NAMES)

    def picture(self, index):
        return Picture.of(np.full((4, 4), index, np.uint8))


def own(root):
    return {"class_path": f"{__name__}.Own"}


@pytest.mark.parametrize("make", [flat, nested, shards, listed, own])
def test_each_kind_is_trained_on_and_held_out_from_but_refused_to_a_classifier(make):
    data = DataSettings(train=make("set"), held_out_share=0.34, image_size=4, eval_crop=1)
    whole, train, held_out = training_parts(data, lambda: None, needs_labels=False)
    assert (whole.classes, whole.labels().tolist(), numbers(whole)) == ((), [0] * 6, EVERY)
    assert describe_source("set", whole).endswith("6 images without labels")
    assert (len(held_out), sorted(numbers(train) + numbers(held_out))) == (2, EVERY)
    views = build_views(data, for_classes=False)
    batch = TrainingBatches(train, views, SampleOrder(4, 4, 1, 0, 1), Shares(4, 1, 4), rank=0)[0]
    assert (sorted(batch.indices), batch.labels.tolist()) == ([0, 1, 2, 3], [0] * 4)
    scored = validation_split(data, held_out, [], None, needs_labels=False).batches(views, 0, 1)[0]
    assert (sorted(scored.pixels[:, 0, 0, 0].tolist()), scored.labels.tolist()) == (numbers(held_out), [0, 0])
    with pytest.raises(InputError, match=r"Leave out data\.images_per_class"):
        training_parts(DataSettings(train=data.train, images_per_class=1), lambda: None, needs_labels=False)
    if make is not nested:  # which a classifier reads as the class x
        with pytest.raises(InputError, match=r"(?s)(class folders|a label).*unlabelled/folder.*objective\.name"):
            open_source(data.train, "data.train")


@pytest.mark.parametrize("make", [flat, nested, shards, listed])
def test_it_is_known_when_moved_and_not_when_a_file_is_another(make):
    source = opened(setting := make("set"))
    shutil.copytree("set", "moved")
    assert opened(setting.replace("set", "moved")).fingerprint() == source.fingerprint()
    other = opened(make("other", ["new.png", *NAMES[1:]]))
    assert other.fingerprint() != source.fingerprint()
    changes = "\n".join(differences(inventory_of(source), inventory_of(other)))
    assert ("part-0.tar" if make is shards else "new files: new.png") in changes


@pytest.mark.parametrize(
    ("names", "classes", "note"),
    [
        (["DCIM/a.png", "DCIM/100/b.png"], (), ""),
        (["train/a.png", "train/b.png"], (), ""),
        (["a/1.png", "b/1.png"], ["a", "b"], ""),
        (["a/1.png", "b/1.png", "c/"], (), "hold no images"),
        (["a/1.png", "b/1.png", "1.png"], (), "lie outside"),
        (["a/train/1.png", "a/test/1.png"], (), "warning: set: training takes the images of a/test/ too"),
        (["1.png", "notes.txt"], (), "left out files without an image's extension: notes.txt"),
        (["ILSVRC2012_val_00000001.JPEG"], (), ""),
    ],
)
def test_a_folder_gives_every_image_and_labels_only_if_it_is_neat(names, classes, note):
    source = opened(write("set", names))
    assert numbers(source) == [at for at, name in enumerate(names) if name.endswith(("png", "JPEG"))]
    assert (source.classes, bool(source.notes)) == (classes, bool(note))
    assert note in "".join(source.notes)


def test_a_folder_of_splits_is_refused():
    with pytest.raises(InputError, match="Name one, as in set/train"):
        opened(write("set", ["a.png", "train/a.png", "test/a.png"]))


def test_a_listed_folder_is_not_read_again_until_a_file_comes(monkeypatch):
    opened(flat("set"))
    with monkeypatch.context() as patch:
        patch.setattr("os.scandir", None)
        assert len(opened("set")) == 6
    assert len(opened(write("set", ["new.png"]))) == 7


def test_validation_may_have_other_classes_or_none():
    write("val", ["b/1.png", "c/1.png"])
    for val, classes, expected in [("val", "abc", [1, 2]), ("val", "xy", [0, 0]), ("val", "", [0, 0])]:
        split = validation_split(DataSettings(val=val), None, list(classes), None, needs_labels=False)
        assert (split.labels.to_model.tolist(), bool(split.notes())) == (expected, classes == "xy")


@pytest.mark.parametrize(
    ("members", "expected", "note"),
    [
        (["a.png", "a.txt", "b.png", "b.txt"], [0, 2], "only the images are read, not txt"),
        (["scan.1.png", "scan.2.png", "dir/x.png"], [0, 1, 2], ""),
        (["a.png", "a.mask.png", "b.png"], [0, 2], "which leaves out 1 image"),
        (["a.png", "a.cls", "b.png"], [0, 2], "no labels are read, since a.tar has the sample b"),
    ],
)
def test_shards_name_what_they_pass_over(members, expected, note):
    write_tar("a.tar", {name: b"0" if name.endswith("cls") else image(at) for at, name in enumerate(members)})
    source = opened("a.tar")
    assert (numbers(source), source.classes, bool(source.notes)) == (expected, (), bool(note))
    assert note in "".join(source.notes)


def test_labelled_shards_keep_their_labels_and_cut_ones_are_refused():
    path = str(write_shards(Path("set"), *numbered_images(6), 3))
    assert opened(path).labels().tolist() == [0, 1, 2] * 2
    assert opened(path).fingerprint() == open_source(path).fingerprint()
    for folder in (path, shards("bare")):
        (last := max(Path(folder).glob("*.tar"))).write_bytes(last.read_bytes()[:1500])
        with pytest.raises(InputError, match=f"{last} ends"):
            opened(folder)


def quoted(name):
    return '"{}"'.format(name.replace('"', '""'))


@pytest.mark.parametrize(
    "lines",
    [
        [f"./{name}\r" for name in NAMES],
        ["\ufeffMy images", "", "path", *map(quoted, NAMES)],
        ["file,,", *(f"{quoted(name)},," for name in NAMES)],
        ["# made by find", *NAMES, NAMES[0]],
        [name.removesuffix(".png") for name in NAMES],
        [",path", *(f"{at},{quoted(name)}" for at, name in enumerate(NAMES))],
        ["path,width,height", *(f"{quoted(name)},{at % 2},{at % 3}" for at, name in enumerate(NAMES))],
        ["path\twords", *(f"{name}\ta photo, {at}" for at, name in enumerate(NAMES))],
        ["path,label", *(f"{quoted(name)},{'cat' * (at % 2)}" for at, name in enumerate(NAMES))],
    ],
)
def test_a_list_is_read_as_people_save_it(lines):
    Path("list.csv").write_text("\n".join(lines))
    source = opened({"table": "list.csv", "root": flat("set")})
    assert (numbers(source), source.classes) == (EVERY, ())


@pytest.mark.parametrize("pattern", ["my photo {}.png", "Doe, J {}.png", "{} 1.png"])
def test_a_space_or_comma_in_every_path_parts_no_columns(pattern):
    assert numbers(opened(listed("set", [pattern.format(at) for at in EVERY]))) == EVERY


def test_a_list_has_splits_and_missing_files_as_a_table_has():
    write("set", [f"{at}.png" for at in range(3)])
    Path("set/a.csv").write_text("path,split\n0.png,train\n1.png,val\n2.png,train\ngone.png,test\n")
    assert [numbers(opened("set/a.csv", key)) for key in ("data.train", "data.val")] == [[0, 2], [1]]
    Path("set/a.txt").write_text("0.png\ngone for good.png\n1.png\n")
    assert main(["data", "check", "set/a.txt", "--workers", "1"]) == 2


def data(*arguments):
    assert main(["data", *map(str, arguments), "--workers", "1"]) == 0


@pytest.mark.parametrize("make", [flat, nested, shards, listed])
def test_the_data_commands_take_them(make, capsys):
    source = make("set")
    for command in (
        ["check"],
        ["index"],
        ["preview", "a.png"],
        ["render", "files"],
        ["shard", "out"],
        ["shard", "out"],
    ):
        data(command[0], source, *command[1:])
        assert "6 images without labels" in capsys.readouterr().out
    samples = list(webdataset.WebDataset("out/train-000000.tar", shardshuffle=False))
    assert sorted(sample["png"] for sample in samples) == sorted(map(image, EVERY))
    assert not any("cls" in sample for sample in samples)
    assert [(numbers(each), each.classes) for each in map(opened, ("out", "files"))] == [(EVERY, ())] * 2


def test_packing_keeps_classes_beside_a_stray_image_unless_told_not_to():
    write_folders(write("set", ["cover.png"]), *numbered_images(6))
    data("shard", "set", "classes")
    data("shard", "set", "all", "--no_labels")
    assert [(len(each), len(each.classes)) for each in map(opened, ("classes", "all"))] == [(6, 3), (7, 0)]
    data("shard", "set/1", "all", "--split", "val")
    data("shard", "set", "all", "--split", "test")
    assert open_source("all", "data.test").classes == ["0", "1", "2"]


def test_a_config_says_whether_labels_are_needed(capsys):
    write("probe", ["a/1.png", "b/1.png"])
    Path("a.yaml").write_text(f"data: {{train: {flat('set')}}}\nprobe: {{train: probe}}")
    data("index", "a.yaml", "--objective.name", "mae")
    assert re.search(r"(?s)6 images without labels.*2 images in 2 classes", capsys.readouterr().out)
    assert main(["data", "index", "a.yaml"]) == 2


def test_compressed_shards_are_repacked():
    Path("a.tar.gz").write_bytes(gzip.compress(Path(shards("set"), "part-0.tar").read_bytes()))
    data("shard", "a.tar.gz", "out")
    with tarfile.open("out/train-000000.tar") as tar:
        assert sorted(tar.getnames()) == [f"{at:09}.png" for at in range(3)]


class TwoViews(Views):
    def random(self, picture, draws):
        return {"images": np.full((8, 8), 255, np.uint8), "local0": np.zeros((4, 4), np.uint8)}


def test_a_preview_shows_each_view_and_the_mask():
    views = build_views(DataSettings(image_size=8), TwoViews, False, Masking(side=2, hidden=3))
    sheet = preview.sheet_of(list(augmented_tiles(opened(flat("set")), 1, preview.Draw(0, 1), views)))
    counts = dict(map(reversed, sheet.crop((0, 0, sheet.width, 6 + 192)).convert("L").getcolors()))
    assert [counts[level] / 96**2 for level in (255, 128, 0)] == [4 + 1, 3, 1]
