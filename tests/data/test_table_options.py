"""What a table does not say: its images' folder, its columns and its splits."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from pretrain.cli.main import main
from pretrain.data.opening import open_source
from pretrain.errors import InputError
from pretrain.report.recipes import name_of_set
from pretrain.settings.layers import layers_from
from pretrain.settings.resolve import resolve
from tests.samples import encoded

IMAGE = encoded(np.zeros((1, 1), np.uint8))
KINDS = ["cat", "dog"] * 6


def write(table, headings, row, *files, splits=("", "", "")):
    """Twelve rows, of which six, four and two have each of the splits. Returns the first of `files`."""
    cells = [{"n": n, "kind": KINDS[n], "k": n % 2, "split": splits[(n > 5) + (n > 9)]} for n in range(12)]
    for path in (Path(file.format(**each)) for file in files for each in cells):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(IMAGE)
    Path(table).parent.mkdir(parents=True, exist_ok=True)
    Path(table).write_text("\n".join([headings, *(row.format(**each) for each in cells)]))
    return [str(Path(files[0].format(**each)).absolute()) for each in cells]


def files_of(source):
    return [str(Path(source.name_of(at)).absolute()) for at in range(len(source))]


def data_of(*flags):
    return resolve(layers_from(flags)).settings.data


def opened(split, *flags):
    return open_source(getattr(data_of(*flags), split), f"data.{split}")


def first_flags(message):
    """As a user would copy them."""
    return shlex.split(re.search(r"( --[\w.]+[ =]('[^']*'|[^\s;]*[^\s;.]|\.))+", message)[0])


@pytest.mark.parametrize(
    ("table", "headings", "row", "files"),
    [
        ("s/trainLabels.csv", "id,label", "{n},{kind}", ["s/train/{n}.png", "s/test/{n}.png"]),
        ("s/labels.csv", "id,breed", "a{n},{kind}", ["s/train/train/a{n}.jpg", "s/test/test/b{n}.jpg"]),
        ("s/train.csv", "id_code,diagnosis", "a{n},{kind}", ["s/train_images/a{n}.tif"]),
        ("s/list.csv", "subject,classname,img", "p{n},{kind},{n}.jpg", ["s/imgs/train/{kind}/{n}.jpg"]),
        ("s/t.csv", "breed,photo", "{kind},a{n}", ["s/a{n}.JPG"]),
        ("s/t.csv", "", "a{n},{kind}", ["s/pictures/a{n}.webp"]),
        ("s/t.csv", "", "{n},{kind}/{n}.jpg,{kind},640,0.{n}1", ["s/{kind}/{n}.jpg"]),
        ("s/notes/list.txt", "#Image CLASS-ID\n#a note", "a_{n} {k} {kind}", ["s/images/a_{n}.jpg"]),
        ("s/t.txt", "image_id class_name path", "{n} {kind} x/{n}.JPG", ["s/x/{n}.JPG"]),
        ("s/t.txt", "", "{n} x/{n}.jpg {kind}", ["s/x/{n}.jpg"]),
    ],
)
def test_a_layout_that_has_one_reading_is_read(table, headings, row, files):
    expected, source = write(table, headings, row, *files), open_source(table)
    assert files_of(source) == expected
    assert [source.classes[label] for label in source.labels()] == KINDS


@pytest.mark.parametrize(
    ("headings", "row", "files", "count"),
    [
        ("id,label", "{n},{kind}", ["s/my photos/{n}.png", "s/test/{n}.png"], 12),
        ("id,label", "{n},{kind}", ["s/train/{n}.jpg", "s/train/{n}.png"], 12),
        ("photo,the kind,colour", "{n}.png,{kind},x{split}", ["s/{n}.png"], 12),
        ("photo,mask,class", "{n}.png,m{n}.png,{kind}", ["s/{n}.png", "s/m{n}.png"], 12),
        ("path,label,fold", "{n}.png,{kind},{split}", ["s/{n}.png"], 6),
        ("path,label,fold,split", "{n}.png,{kind},{split},a{split}", ["s/{n}.png"], 6),
        ("", "{n}.png {k} {split}", ["s/{n}.png"], 6),
    ],
)
def test_the_flags_that_a_refusal_prints_settle_it(headings, row, files, count, capsys):
    expected = write("s/t.csv", headings, row, *files, splits=("-1", "1", "2"))[:count]
    flags = ["--data.train", "s/t.csv"]
    for _ in range(3):
        try:
            source = opened("train", *flags)
        except InputError as error:
            flags += first_flags(str(error))
    assert len(flags) > 2
    assert (files_of(source), len(source.classes)) == (expected, 2)
    command = ["data", "index", "s/t.csv"]
    for _ in range(3):
        command += first_flags(capsys.readouterr().err) if main(command) else []
    assert command[3:] == [flag.replace("data.train.", "") for flag in flags[2:]]
    assert f"{count} images in 2 classes" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("heading", "splits"),
    [
        ("x", ("train", "dev", "test")),
        ("Usage", ("Training", "validation set", "PrivateTest")),
        ("x", ("训练集", "验证集", "测试集")),
        ("x", ("学習", "検証", "テスト")),
        ("", ("TRAIN", "val", "test")),
    ],
)
def test_each_setting_takes_the_rows_that_are_named_for_it(heading, splits):
    files = write("t.csv", heading and f"path,label,{heading}", "{n}.png,{kind},{split}", "{n}.png", splits=splits)
    found = [files_of(open_source("t.csv", f"data.{split}")) for split in ("train", "val", "test")]
    assert found == [files[:6], files[6:10], files[10:]]
    assert files_of(open_source("t.csv", "predict.images")) == files


@pytest.mark.parametrize(
    ("heading", "splits"),
    [
        *((heading, "012") for heading in ("set", "kfold", "partition", "phase", "Usage", "eval_split", "分割")),
        ("is_valid", ("False", "True", "True")),
        ("training", "100"),
        ("subset", "ABC"),
        ("set", ("train", "extra", "extra")),
        ("note", ("", "val", "val")),
    ],
)
def test_a_table_of_splits_is_not_taken_whole_unless_that_is_asked_for(heading, splits):
    files = write("t.csv", f"path,label,{heading}", "{n}.png,{kind},{split}", "{n}.png", splits=splits)
    with pytest.raises(InputError, match="unclear which rows to use") as refusal:
        open_source("t.csv", "data.train")
    assert files_of(opened("train", *first_flags(str(refusal.value)), "--data.train", "t.csv")) == files[:6]
    assert files_of(open_source({"table": "t.csv", "split_values": "all"})) == files


@pytest.mark.parametrize(
    ("table", "heading", "row", "splits"),
    [
        ("t.csv", "sex", "{n}.png,{kind},{split}", "FMM"),
        ("t.csv", "usage", "{n}.png,{kind},{split}", ("Casual", "Sports", "Formal")),
        ("t.csv", "vehicle", "{n}.png,{kind},{split}", ("train", "bus", "car")),
        ("train_fold0.csv", "fold", "{n}.png,{kind},{split}", "123"),
        ("t.csv", "width", "{split}/{n}.png,{kind},640", ("train", "val", "val")),
    ],
)
def test_what_only_may_be_splits_is_taken_whole_with_a_warning(table, heading, row, splits):
    files = write(table, f"path,label,{heading}", row, row.partition(",")[0], splits=splits)
    source = open_source(table, "data.train")
    (warning,) = source.notes
    assert files_of(source) == files
    assert files_of(opened("train", "--data.train", table, *first_flags(warning))) == files[:6]
    assert not opened("train", "--data.train", table, "--data.train.split_values", "all").notes


def test_rows_of_a_misspelt_split_are_named():
    write("t.csv", "path,label,set", "{n}.png,{kind},{split}", "{n}.png", splits=("train", "val", "trian"))
    assert "left out: the rows with trian" in open_source("t.csv").notes[0]


def test_a_list_of_splits_is_not_taken_for_one_of_labels():
    write("t.txt", "", "{n}.png {split}", "{n}.png", splits=("train", "val", "test"))
    with pytest.raises(InputError, match="cannot tell which column has the labels"):
        open_source("t.txt")


def test_data_commands_take_the_splits_of_a_table_whose_test_rows_have_no_labels(capsys):
    write("t.csv", "path,split,label", "{n}.png,{split},{kind}", "{n}.png", splits=("train", "val", "test"))
    Path("t.csv").write_text(re.sub(r"test,\w+", "test,", Path("t.csv").read_text()))
    assert main(["data", "check", "t.csv", "--workers", "1"]) == 0
    assert re.findall(r"(\d+) images in", capsys.readouterr().out) == ["6", "4"]
    for flags in (["--split", "train"], ["--split_values", "val"]):
        assert main(["data", "shard", "t.csv", "out", "--workers", "1", *flags]) == 0
    assert [len(open_source("out", key)) for key in ("data.train", "data.val")] == [6, 4]
    Path("c.yaml").write_text("data: {train: t.csv}")
    assert main(["data", "index", "c.yaml", "--data.train.split_values", "train,val"]) == 0
    assert "10 images" in capsys.readouterr().out
    unlabelled = open_source({"table": "t.csv", "split_values": "test"}, "predict.images")
    assert (len(unlabelled), unlabelled.classes) == (2, ())


def test_other_splits_of_the_training_table_are_read_like_it():
    Path("c.yaml").write_text("data: {train: {table: t.csv, root: 007, split_values: [0, 1]}, test: other.csv}")
    data = data_of("--config", "c.yaml", "--data.val.split_values", "02", "--data.train.label_column", "yes")
    shared = {"table": "t.csv", "root": "007", "label_column": "yes"}
    assert (data.train, data.val) == (shared | {"split_values": "0,1"}, shared | {"split_values": "02"})
    assert data.test == "other.csv"
    assert name_of_set({"data.train": {"table": "/data/pets/train.csv"}}) == "pets"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data.train.root x", "is for a table"),
        ("--data.train t.csv --data.train.split 0", "split_column, split_values"),
        ("--data.train t.csv --data.train.root", "needs a value"),
        ("--data.train t.csv --data.train.root ''", "is empty"),
        ("--data.train mnist --data.train.root x", "is not a table"),
        ("--data.train t.csv --data.train.label_column lable", "Did you mean label"),
        ("--data.train t.csv --data.train.split_values 0", "--data.train.split_column"),
        ("--data.train t.csv --data.train.split_column 1 --data.train.split_values cow", "no row with cow"),
        ("--data.train t.csv --data.train.encoding klingon", "no encoding klingon"),
        ("--data.train t.csv --data.train.root nowhere", "--data.train.root FOLDER"),
    ],
)
def test_a_wrong_option_is_refused(flags, message):
    write("t.csv", "path,label", "{n}.png,{kind}", "{n}.png")
    with pytest.raises(InputError, match=message):
        opened("train", *shlex.split(flags))
