"""Several labels an image in shards, and through the tools."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import webdataset

from pretrain.data.opening import open_source
from pretrain.errors import InputError
from tests.data.test_table_labels import CLASSES, TRUTH, lists, names
from tests.samples import encoded, numbered_images, write_tar

IMAGES = [encoded(image) for image in numbered_images(len(TRUTH))[0]]
NUMBERS = [[CLASSES.index(name) for name in each] for each in TRUTH]


def write_set(ending, labels):
    """In the second shard no image has two classes."""
    Path("set").mkdir(exist_ok=True)
    for shard, part in enumerate((range(5), range(5, 7), range(7, 8))):
        members = {}
        for at in part if shard < 2 or labels[7] else ():
            members |= {f"{at}.png": IMAGES[at], f"{at}.{ending}": labels[at].encode()}
        if members:
            write_tar(Path(f"set/train-{shard}.tar"), members)


def by_pixels(source):
    return [each for _, each in sorted((source.picture(at).whole()[0, 0], e) for at, e in enumerate(names(source)))]


@pytest.fixture
def table():
    lists(";".join)
    for at, image in enumerate(IMAGES):
        Path(f"{at}.png").write_bytes(image)
    return ["t.csv", "--label_separator", ";", "--workers", "1"]


@pytest.mark.parametrize(
    ("ending", "spell"),
    [
        ("cls", lambda each: " ".join(map(str, each)) or "[]"),
        ("cls", json.dumps),
        ("json", json.dumps),
        ("json", lambda each: json.dumps({"labels": each[::-1] + each[:1]})),
        ("json", lambda each: json.dumps({"label": [float(at in each) for at in range(3)]})),
    ],
)
def test_lists_of_numbers_are_read_however_they_are_written(ending, spell):
    write_set(ending, [*map(spell, NUMBERS)])
    for _ in ("scanned", "from the index"):
        source = open_source("set")
        assert [source.label_set(at) for at in range(len(source))] == NUMBERS
        assert source.labels().tolist() == [2, 1, 0, 2, 0, 1, 0, 1]
        assert (source.is_multi_label, source.numbered, source.class_counts().tolist()) == (True, True, [3, 5, 3])


def test_lists_of_names_are_read_and_another_label_is_other_data():
    write_set("json", [json.dumps({"label": each}) for each in TRUTH])
    assert names(open_source("set")) == TRUTH
    before = open_source("set").fingerprint()
    write_set("json", [json.dumps({"label": each}) for each in [["bird", "dog"], *TRUTH[1:]]])
    assert open_source("set").fingerprint() != before


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["[0.3, 0.7]"], "out of range"), (["[-1]"], "out of range"), (['[1, "a"]'], "both numbers and names")],
)
def test_faulty_lists_are_refused(labels, message):
    write_set("json", labels * 8)
    with pytest.raises(InputError, match=message):
        open_source("set")


def test_an_empty_cls_is_no_class_only_beside_lists():
    write_set("cls", ["1", "", "0", "1", "0", "1", "0", "1"])
    with pytest.raises(InputError, match="sample 1 with an empty label"):
        open_source("set")
    write_set("cls", ["1", "", "0,1", "1", "0", "1", "0", "1"])
    assert names(open_source("set"))[:3] == [["1"], [], ["0", "1"]]


def test_packing_keeps_every_label_and_only_then_raises_the_format(says, table):
    says("data", "shard", *table[:1], "packed", *table[1:], "--samples_per_shard", 3)
    assert by_pixels(open_source("packed")) == TRUTH
    samples = webdataset.WebDataset(sorted(map(str, Path("packed").glob("*.tar"))), shardshuffle=False)
    assert sorted((int(each["__key__"]), json.loads(each["json"])["labels"]) for each in samples) == [
        *enumerate(NUMBERS)
    ]
    assert "bird (3), cat (5), dog (3)" in says("data", "check", "packed", "--workers", 1)
    assert "already" in says("data", "shard", *table[:1], "packed", *table[1:], "--samples_per_shard", 3)
    lists(str, CLASSES)
    says("data", "shard", "t.csv", "single", "--workers", 1)
    formats = [json.loads(Path(each, "_info.json").read_text())["pretrain"]["format"] for each in ("packed", "single")]
    assert formats == [2, 1]
    shutil.rmtree("packed/.pretrain-index")
    subprocess.run(["gzip", *Path("packed").glob("*.tar")], check=True)
    says("data", "shard", "packed", "again", "--workers", 1)
    assert by_pixels(open_source("again")) == TRUTH


def test_render_and_list_write_tables_that_need_no_option(says, table):
    Path("3.png").write_bytes(b"damaged")
    assert "--data.train out/labels.csv" in says("data", "render", *table[:1], "out", *table[1:])
    assert by_pixels(open_source("out/labels.csv")) == TRUTH[:3] + TRUTH[4:]
    says("data", "list", *table[:1], "lists/all.csv", *table[1:])
    assert names(open_source("lists/all.csv")) == TRUTH
    assert "bird; cat; dog" in says("data", "preview", "lists/all.csv", "sheet.png")
