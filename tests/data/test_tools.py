"""`pretrain data`, as a user types it."""

import bz2
import gzip
import io
import lzma
import os
import tarfile
from pathlib import Path

import numpy as np
import pytest
import timm.data
import webdataset
from PIL import Image

from pretrain.data.opening import open_source
from pretrain.data.shards import index
from pretrain.data.tools.output import Output
from pretrain.data.tools.shard import shard
from pretrain.errors import InputError
from tests.commands import Command, pretrain, refusal
from tests.samples import encoded, numbered_images, photo, write_folders, write_shards, write_tar

NAMES = ["1", "2", "10", "猫 a.b"]
PAIRS = [(number, NAMES[number % 4]) for number in range(40)]


@pytest.fixture
def folders():
    return write_folders(Path("images"), numbered_images(40)[0], [name for _, name in PAIRS])


def contents(path, key="data.train"):
    source = open_source(path, key)
    return sorted(
        (int(source.picture(at).whole().flat[0]), source.classes[source.label(at)]) for at in range(len(source))
    )


def files_in(folder):
    visible = [path for path in Path(folder).rglob("*") if path.is_file() and ".pretrain-index" not in path.parts]
    return {path.relative_to(folder): path.read_bytes() for path in visible if path.name != "_info.json"}


def test_shards_are_read_alike_by_us_webdataset_and_timm(folders, monkeypatch):
    pretrain("data", "shard", folders, "out", "--samples_per_shard", 15)
    monkeypatch.setattr(index, "scan_shard", None)  # the index is there
    assert contents("out") == PAIRS
    samples = list(webdataset.WebDataset("out/train-{000000..000002}.tar", shardshuffle=False).decode("l8"))
    in_order = [(sample["png"][0, 0], NAMES[sample["cls"]]) for sample in samples]
    assert sorted(in_order) == PAIRS
    assert len({name for _, name in in_order[:10]}) > 2
    theirs = timm.data.create_dataset("wds/", "out", split="train", batch_size=1)
    assert len(theirs) == 40
    assert sorted((image.getpixel((0, 0))[0], NAMES[label]) for image, label in theirs) == PAIRS
    Path("out/train-000002.tar").unlink()
    with pytest.raises(InputError, match=r"train-000002\.tar does not exist"):
        open_source("out")


def test_a_shard_is_a_plain_tar_with_nothing_of_its_time_or_its_user(folders):
    shard(open_source(str(folders)), Output(Path("out"), workers=1), "train")
    with tarfile.open(path := Path("out/train-000000.tar")) as tar:
        members = {member.name: tar.extractfile(member).read() for member in tar}
    assert path.read_bytes() == write_tar(Path("plain.tar"), members, tarfile.USTAR_FORMAT).read_bytes()


def test_splits_share_a_folder_and_the_numbers_of_their_classes(folders):
    write_folders(Path("val"), numbered_images(2)[0], ["10", "2"])
    for source in (folders, "val"):
        pretrain("data", "shard", source, "out")
    assert (contents("out"), contents("out", "data.val")) == (PAIRS, [(0, "10"), (1, "2")])
    assert open_source("out/val-*.tar").classes == NAMES
    assert "has other val shards already" in refusal("data", "shard", folders, "out", "--split", "val")
    os.truncate("out/val-000000.tar", 600)
    assert "val-000000.tar ends" in refusal("data", "check", "out")
    assert "no split vall" in refusal("data", "check", "out", "--split", "vall")
    assert "within the source" in refusal("data", "shard", folders, folders / "out")
    assert "holds other files" in refusal("data", "shard", folders, "val")


def test_ordinary_files_are_kept_odd_ones_are_made_plain_and_large_ones_shrink():
    jpeg = encoded(photo((60, 40)), "JPEG")
    files = {"a": jpeg, "b": encoded(np.full((9, 9), 128, np.uint8), "BMP"), "c": encoded(photo((200, 100)), "JPEG")}
    for name, content in files.items():
        Path("images", name).mkdir(parents=True)
        Path("images", name, "x.JPEG").write_bytes(content)
    pretrain("data", "shard", "images", "out", "--resize", 50)
    source = open_source("out")
    stored = {source.classes[source.label(at)]: source.stored(at) for at in range(3)}
    assert stored["a"] == jpeg
    assert Image.open(io.BytesIO(stored["b"]), formats=["PNG"]).convert("RGB").getpixel((0, 0)) == (128, 128, 128)
    assert Image.open(io.BytesIO(stored["c"])).size == (100, 50)


@pytest.mark.parametrize(("action", "first_file"), [("shard", "*.tar"), ("render", "*/*.png")])
def test_a_killed_command_is_not_taken_for_a_whole_one_and_continues(action, first_file):
    sizes = ["--classes", 8, "--instances", 8, *["--samples_per_shard", 4] * (action == "shard")]
    command = ["data", action, "visualatom-1k", "out", *sizes]
    Command(*command, "--workers", 1).until(lambda: any(Path("out").glob(first_file))).kill_all()
    early = {path: path.stat().st_ino for path in Path("out").glob(first_file)}
    for name in ["out", *["out/*.tar"] * (action == "shard")]:
        with pytest.raises(InputError, match="partly written"):
            open_source(name)
    assert "other options" in refusal(*command, "--resize", 64)
    pretrain(*command)
    pretrain("data", action, "visualatom-1k", "unbroken", *sizes)
    assert files_in("out") == files_in("unbroken")
    assert len(open_source("out")) == 64
    assert all(path.stat().st_ino == inode for path, inode in early.items())


def test_rendered_files_are_the_images_that_are_drawn_on_the_fly():
    Path("set.yaml").write_text(
        "data: {train: {class_path: pretrain.formulas.RCDB, init_args: {classes: 3, instances: 2}}}"
    )
    pretrain("data", "render", "set.yaml", "out")
    files = open_source("out")
    drawn = open_source({"class_path": "pretrain.formulas.RCDB", "init_args": {"classes": 3, "instances": 2}})
    assert (len(files), files.classes) == (6, drawn.classes)
    assert all(np.array_equal(files.picture(at).whole(), drawn.picture(at).whole()) for at in range(6))
    assert "not empty" in refusal("data", "render", "set.yaml", "out")


def test_part_of_any_source_is_rendered_and_no_class_name_leaves_the_folder(folders):
    pretrain("data", "render", folders, "out", "--classes", 2, "--images_per_class", 1)
    assert contents("out") == PAIRS[:2]
    Path("table.csv").write_text("images/1/00000.png,../up\n")
    assert "cannot name a folder" in refusal("data", "render", "table.csv", "other")


def test_the_command_that_compressed_shards_are_pointed_to_converts_them():
    write_shards(Path("old"), *numbered_images(30), 10)
    for path, module in zip(sorted(Path("old").iterdir()), (gzip, bz2, lzma), strict=True):
        path.with_suffix(".tar.gz").write_bytes(module.compress(path.read_bytes()))
        path.unlink()
    assert "`pretrain data shard 'old/part-*.tar.gz' OUT_DIR`" in refusal("data", "index", "old")
    pretrain("data", "shard", "old/part-*.tar.gz", "out")
    assert contents("out") == [(number, str(number % 3)) for number in range(30)]
    assert not list(Path("out").glob(".unpacked*"))


def test_packing_deletes_and_replaces_nothing_of_the_users(folders):
    theirs = [Path("out", name) for name in (".unpacked-train/a.tar", ".unpacked-train/more/a.tar", ".notes.partial")]
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    os.truncate(folders / "2/00001.png", 30)
    command = ["data", "shard", folders, "out", "--samples_per_shard", 40]
    refusal(*command, "--max_unreadable", 0)
    own = Path("out/train-000000.tar").rename("own.tar")
    content = write_tar(Path("out/train-000000.tar"), {"a.cls": b"1", "a.png": b"x"}).read_bytes()
    assert "was not written by this command" in refusal(*command)
    assert Path("out/train-000000.tar").read_bytes() == content
    own.rename("out/train-000000.tar")
    pretrain(*command)
    assert all(path.exists() for path in theirs)


def test_unpacked_shards_do_not_stay_behind_a_refusal():
    (path,) = write_shards(Path("old"), *numbered_images(9), 10).iterdir()
    Path("a.tar.gz").write_bytes(gzip.compress(path.read_bytes()))
    write_folders(Path("out"), *numbered_images(1))
    assert "holds other files" in refusal("data", "shard", "a.tar.gz", "out")
    assert os.listdir("out") == ["0"]


def test_a_sheet_and_a_sets_index_clear_what_a_kill_left_of_them_alone():
    write_shards(Path("s"), *numbered_images(9), 5)
    open_source("s")
    (joined,) = Path("s/.pretrain-index").glob("set-*")
    joined.rename(joined.with_name(f".{joined.name}.0123abcd.partial"))
    for name in ("sheet.png", "other.png"):
        Path(f".{name}.0123abcd.partial").touch()
    pretrain("data", "preview", "s", "sheet.png", "--count", 1)
    assert list(map(str, Path().rglob("*.partial"))) == [".other.png.0123abcd.partial"]


def test_packing_names_what_it_leaves_out_and_never_touches_a_finished_set(folders):
    os.truncate(bad := folders / "2/00001.png", 30)
    assert str(bad) in refusal("data", "shard", folders, "out", "--max_unreadable", 0)
    assert "train shards in out are only partly" in refusal("data", "shard", folders, "out", "--split", "val")
    assert f"left out   {bad}" in pretrain("data", "shard", folders, "out").output
    assert str(bad) in open_source("out").notes[0]
    finished = files_in("out")
    assert "kept " in pretrain("data", "shard", folders, "out").output
    write_folders(folders, numbered_images(40)[0] + 100, [name for _, name in PAIRS])
    assert "has other train shards" in refusal("data", "shard", folders, "out")
    assert files_in("out") == finished


def test_folders_named_by_number_keep_the_numbers_of_the_training_shards():
    write_shards(Path("old"), *numbered_images(9), 9)
    write_folders(Path("val2017"), numbered_images(2)[0], [0, 2])
    for source in ("old", "val2017"):
        pretrain("data", "shard", source, "out")
    assert sorted(open_source("out", "data.val").labels()) == [0, 2]
    write_folders(Path("test"), numbered_images(2)[0], [0, 10**12])
    with pytest.raises(InputError, match="numbers as labels, and 1000000000000 is out of range"):
        shard(open_source("test"), Output(Path("out")), "test")


def test_check_reports_counts_sizes_and_each_bad_file(folders):
    (folders / "1/large.jpg").write_bytes(encoded(photo((60, 40)), "JPEG"))
    output = pretrain("data", "check", folders).output
    for fact in ("41 images in 4 classes", "1 (11), 2 (10), 10 (10)", "from 4 x 4 px to 60 x 40 px", "40 are grey"):
        assert fact in output
    bad = [folders / "2" / name for name in ("empty.png", "gone.png", os.fsdecode(b"\xff\x1b.png"))]
    bad[0].touch(), bad[1].symlink_to("nowhere"), bad[2].write_text("text")
    (folders / "3").symlink_to("unmounted")
    output = refusal("data", "check", folders)
    assert "images/3: the link leads nowhere" in output
    for fact in ("empty.png: it is empty", "gone.png: No such file", r"\udcff\x1b.png: it is in no", "4 bad files"):
        assert fact in output


def test_check_names_each_bad_shard_and_goes_on_to_the_others():
    images, labels = numbered_images(50)
    write_shards(Path("s"), images, sorted(labels), 10)
    Path("s/part-001.tar").unlink()
    os.truncate("s/part-002.tar", 9000)
    os.truncate("s/part-003.tar", 0)
    Path("s/part-004.tar").write_bytes(Path("s/part-004.tar").read_bytes().replace(b"IHDR", b"XXXX", 1))
    output = refusal("data", "check", "s")
    for fact in ("001.tar does not exist", "002.tar ends", "003.tar is empty", "00040.png in s/part-004.tar", "4 bad"):
        assert fact in output
    assert "sorted by class" in output


def test_a_preview_shows_the_images_plain_or_as_training_sees_them():
    write_folders(Path("images"), [np.full((30, 30, 3), (200, 0, 0), np.uint8)] * 4, ["red", "rot"] * 2)

    def red_share(*flags):
        assert "images/r" in pretrain("data", "preview", "images", "sheet.png", "--count", 4, *flags).output
        return (np.asarray(Image.open("sheet.png")) == (200, 0, 0)).all(-1).mean()

    erasing = ["--augment", "--data.augment.rand_augment", "null", "--data.augment.erase_prob"]
    assert 0.5 < red_share() == red_share(*erasing, 0) > red_share(*erasing, 1) + 0.03
    assert "Add --augment" in refusal("data", "preview", "images", "sheet.png", "--config", "smoke")
