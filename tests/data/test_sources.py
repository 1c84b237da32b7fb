import gzip
import shutil

import numpy as np
import pytest
from PIL import Image

from pretrain.data.classes import map_labels, training_classes
from pretrain.data.decode import decode
from pretrain.data.opening import open_source
from pretrain.errors import InputError
from tests.commands import Command, pretrain, refusal
from tests.samples import encoded, numbered_images, photo, write_folders, write_idx, write_shards


def contents(source):
    return sorted((int(source.picture(i).whole()[0, 0]), source.label(i)) for i in range(len(source)))


def opened(path):
    return open_source(str(path))


@pytest.mark.parametrize("write", [write_folders, write_idx, lambda *arguments: write_shards(*arguments, 7)])
def test_every_kind_gives_each_image_with_its_label_and_knows_it_when_moved(write, tmp_path):
    path = write(tmp_path / "a [1]", *numbered_images(30, classes=12))
    source = opened(path)
    assert contents(source) == [(number, number % 12) for number in range(30)]
    assert list(source.classes) == [str(label) for label in range(12)]  # 2 before 10, as in timm
    shutil.copytree(tmp_path / "a [1]", tmp_path / "b")
    assert opened(str(path).replace("a [1]", "b")).fingerprint() == source.fingerprint()
    assert opened(write(tmp_path / "c", *numbered_images(30, classes=11))).fingerprint() != source.fingerprint()


def test_files_that_are_not_images_are_reported_and_hidden_ones_are_not(tmp_path):
    write_folders(tmp_path, *numbered_images(6))
    for name in ("0/notes.txt", "0/._00000.png", ".DS_Store"):
        (tmp_path / name).write_text("x")
    source = opened(tmp_path)
    assert len(source) == 6
    assert source.notes[0].endswith(": 0/notes.txt")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "is empty"),
        (["a.png"], "no class folders"),
        (["cat/a.png", "dog/a.txt"], "without images: dog"),
        (["train/cat/a.png", "val/cat/a.png"], "holds the splits"),
        (["train2017/a.png", "val2017/a.png"], "holds the splits"),
        (["train-0.tar", "val-0.tar"], "several splits"),
        (["pretrain-train-0.tar", "pretrain-val-0.tar"], r"/pretrain-train\*"),
        (["a.tar", "cat/a.png"], "both tar files"),
        (["t10k-images-idx3-ubyte"], "Name one"),
    ],
)
def test_a_folder_that_would_be_misread_is_refused(files, message, tmp_path):
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    with pytest.raises(InputError, match=message):
        opened(tmp_path)


def test_idx_files_may_be_gzipped_but_not_cut_or_alone(tmp_path):
    path = write_idx(tmp_path, *numbered_images(9))
    packed = path.with_name(f"{path.name}.gz")
    packed.write_bytes(gzip.compress(path.read_bytes()))
    assert contents(opened(packed)) == contents(opened(path))
    for file, message in ((packed, "damaged"), (path, "announces 144")):
        file.write_bytes(file.read_bytes()[:-9])
        with pytest.raises(InputError, match=message):
            opened(file)
    (tmp_path / "part-labels-idx1-ubyte").unlink()
    with pytest.raises(InputError, match="no labels beside"):
        opened(path)


def test_images_are_read_by_content():
    rgb = Image.fromarray(photo((40, 30)))
    assert np.array_equal(decode(encoded(rgb), "a.JPEG"), rgb)
    assert np.abs(decode(encoded(rgb.convert("CMYK"), "JPEG"), "").astype(int) - np.asarray(rgb)).mean() < 6
    assert decode(encoded(rgb.convert("L"), "JPEG"), "").shape == (30, 40)
    assert decode(encoded(rgb.convert("P")), "").shape == decode(encoded(rgb.convert("RGBA")), "").shape == (30, 40, 3)
    assert decode(encoded(np.uint16([[0, 32768, 65535]])), "").tolist() == [[0, 128, 255]]


@pytest.mark.parametrize("form", ["JPEG", "PNG"])
def test_a_cut_image_is_refused_by_name(form):
    with pytest.raises(InputError, match="cat/1"):
        decode(encoded(photo(), form)[:3000], "cat/1")


def test_a_split_is_numbered_by_the_training_set(tmp_path):
    images = numbered_images(3)[0]
    train = opened(write_folders(tmp_path / "train", images, ["ant", "bee", "cat"]))
    lacking = opened(write_folders(tmp_path / "val", images, ["bee", "cat", "cat"]))
    assert map_labels(lacking, "data.val", train.classes).to_model.tolist() == [1, 2]
    with pytest.raises(InputError, match="not trained on: ant"):
        map_labels(train, "data.val", lacking.classes)
    assert "in order" in map_labels(train, "data.val", ["0", "1", "2"]).notes[0]


def test_numbers_that_stand_for_named_classes_are_spelt_out(tmp_path):
    shards = opened(write_shards(tmp_path, *numbered_images(4, classes=2), 9))
    assert map_labels(shards, "data.val", ["1", "2"]).notes[0].endswith("0 = 1, 1 = 2")
    assert not map_labels(shards, "data.val", ["00", "01"]).notes


def test_nothing_is_dropped_or_doubled_in_silence(tmp_path):
    shards = write_shards(tmp_path / "s[1]", *numbered_images(6), 3)
    (shards / "part-002.tar.part").touch()
    assert "part-002.tar.part" in opened(shards).notes[0]
    with pytest.raises(InputError, match="named twice"):
        opened(shards / "{part-000,part-*}.tar")
    folders = write_folders(tmp_path / "images", *numbered_images(6))
    (folders / "gone").symlink_to("nowhere")
    with pytest.raises(InputError, match="lead nowhere"):
        opened(folders)
    with pytest.raises(InputError, match="only the class a"):
        training_classes(opened(write_folders(tmp_path / "one", numbered_images(2)[0], ["a", "a"])), None)


def test_a_shard_whose_damaged_image_was_replaced_is_the_same_data(tmp_path):
    images, labels = numbered_images(30)
    first = opened(write_shards(tmp_path / "a", images, labels, 7))
    mended = opened(write_shards(tmp_path / "b", [photo((20, 20)), *images[1:]], labels, 7))
    assert first.fingerprint() == mended.fingerprint()


def test_labels_out_of_range_are_refused(tmp_path):
    source = opened(write_shards(tmp_path, numbered_images(4)[0], [0, 1, 2, 77], 9))
    with pytest.raises(InputError, match=r"label 77 \(00003.png in .*part-000.tar\) is out of range"):
        map_labels(source, "data.val", ["a", "b", "c"])
    for given in (None, 3):
        with pytest.raises(InputError, match="label 77"):
            training_classes(source, given)
    assert len(training_classes(source, 100)) == 100


def test_rendered_files_are_the_images_that_are_drawn_on_the_fly(tmp_path):
    command = ["data", "render", "visualatom-1k", "out", "--classes", 3, "--instances", 2]
    pretrain(*command)
    files = opened(tmp_path / "out")
    drawn = open_source({"class_path": "pretrain.formulas.VisualAtom", "init_args": {"classes": 3, "instances": 2}})
    assert (len(files), files.classes) == (6, drawn.classes)
    assert all(np.array_equal(files.picture(i).whole(), drawn.picture(i).whole()) for i in range(6))
    assert "not empty" in refusal(*command)


def test_a_killed_render_is_not_taken_for_a_whole_one_and_continues(tmp_path):
    command = ["data", "render", "visualatom-1k", "out", "--classes", 12, "--instances", 10]
    Command(*command).until(lambda: any(tmp_path.glob("out/*/*.png"))).kill_all()
    with pytest.raises(InputError, match="partly drawn"):
        opened(tmp_path / "out")
    pretrain(*command)
    assert len(opened(tmp_path / "out")) == len(list(tmp_path.glob("out/*/*"))) == 120
