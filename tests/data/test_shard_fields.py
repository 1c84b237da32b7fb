"""Which image and which label a sample of other tools' shards is read with."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
import webdataset
import yaml
from timm.data.readers.reader_wds import ReaderWds

from pretrain.cli.main import main
from pretrain.data.opening import open_source
from pretrain.data.shards import ShardSource, index
from pretrain.errors import InputError
from tests.samples import encoded, numbered_images, write_tar

IMAGES = [encoded(image) for image in numbered_images(12)[0]]
FEWER = [0, -1, 1, 2, -1, -1, -1, -1, 2, "1", 0, -1]  # the second shard keeps none


def write_set(folder="set", **fields):
    Path(folder).mkdir(parents=True, exist_ok=True)
    with webdataset.ShardWriter(f"{folder}/train-%d.tar", maxcount=4, verbose=0) as writer:
        for n, image in enumerate(IMAGES):
            meta = {"label": n % 6, "label_12k": FEWER[n], "more": {"coarse": n % 2}, "class_name": f"c{n % 6}"}
            usual = {"png": image, "cls": n % 6, "json": meta}
            writer.write({"__key__": f"s{n}", **({name: make(n) for name, make in fields.items()} or usual)})


def split(name, alt_label=None, lengths=(4, 4, 4), prefix=""):
    files = [f"{prefix}train-{n}.tar" for n in range(len(lengths))]
    rest = {"num_samples": sum(lengths), "shard_lengths": list(lengths), "alt_label": alt_label}
    return {name: {"name": name, "filenames": files, **rest}}


def describe(splits, name="_info.json"):
    Path("set", name).write_text((yaml.safe_dump if "yaml" in name else json.dumps)({"splits": splits}))


def ours(source):
    return [(int(source.picture(at).whole()[0, 0]), source.label(at)) for at in range(len(source))]


def timms(name="train"):
    return [(int(np.asarray(image)[0, 0, 0]), label) for image, label in ReaderWds(root="set", split=name)]


@pytest.mark.parametrize(
    ("alt_label", "lengths"),
    [(None, (4, 4, 4)), ("label_12k", (3, 0, 3)), ("label_12k", (4, 4, 4)), ("more/coarse", (4, 4, 4))],
)
def test_labels_and_samples_are_timms_though_an_index_is_there(alt_label, lengths):
    write_set()
    assert len(open_source("set")) == 12
    describe(split("train", alt_label, lengths))
    for name in ("set", "set/train-*.tar"):
        source = open_source(name)
        assert ours(source) == timms()
    assert source.labels().tolist() == [label for _, label in timms()]
    assert source.reading_warnings() == []


def test_timms_other_files_count_too_and_so_does_one_above_the_shards():
    write_set()
    describe(splits := split("train", "label_12k", (3, 0, 3)), "info.json")
    expected = timms()
    assert ours(open_source("set")) == expected
    Path("set/info.json").write_text('{"of": "another tool"}')
    describe(splits, "info.yaml")
    assert ours(open_source("set")) == expected
    Path("set/train-2.tar").unlink()
    assert "train-2.tar" in open_source("set").notes[1]
    write_set("set/below")
    describe(split("train", "label_12k", (3, 0, 3), "below/"))
    assert ours(open_source("set/below")) == timms() == expected


def test_of_two_splits_on_the_same_shards_the_note_gives_the_other():
    write_set()
    describe(split("train") | split("train_12k", "label_12k", (3, 0, 3)))
    source = open_source("set", "data.train")
    assert ours(source) == timms("train")
    (note,) = source.notes
    other = yaml.safe_load(note[note.index("{class_path") :].replace("PATTERN", "'set/*.tar'"))
    assert ours(open_source(other)) == timms("train_12k")
    describe(split("a", "label_12k") | split("b", "more/coarse"))
    with pytest.raises(InputError, match="label_12k and more/coarse"):
        open_source("set")
    describe(split("train", "typo"))
    with pytest.raises(InputError, match="s0 without the label typo"):
        open_source("set")


def test_a_shard_that_the_manifest_lacks_is_named():
    write_set()
    describe(split("train", lengths=(4, 4)))
    assert "timm would leave them out: train-2.tar" in open_source("set").notes[0]


def test_compressed_shards_are_repacked_with_their_alt_label():
    write_set()
    describe(split("train", "label_12k", (3, 0, 3)))
    expected = timms()
    for path in list(Path("set").glob("*.tar")):
        path.with_suffix(".tar.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    assert main(["data", "shard", "set", "packed", "--workers", "1"]) == 0
    assert sorted(ours(open_source("packed"))) == expected


@pytest.mark.parametrize(("image", "label"), [("input.png", "output.cls"), ("png", "label.cls"), ("view.png", "cls2")])
def test_named_fields_are_read_as_webdataset_reads_them(image, label):
    write_set(**{image: IMAGES.__getitem__, label: lambda n: n % 3, "meta.json": lambda n: {"width": 4}})
    samples = webdataset.WebDataset("set/train-{0..2}.tar", shardshuffle=False).decode("l8").to_tuple(image, label)
    assert ours(open_source("set")) == [(int(pixels[0, 0]), number) for pixels, number in samples]


def test_several_images_or_labels_are_refused_until_they_are_named():
    images = {"left.png": IMAGES.__getitem__, "right.png": lambda n: IMAGES[-1 - n]}
    write_set(**images, **{"coarse.cls": lambda n: n % 2, "fine.cls": lambda n: n})
    with pytest.raises(InputError, match=r'images left\.png and right\.png.*image: "left\.png"'):
        open_source("set")
    with pytest.raises(InputError, match=r'labels coarse\.cls and fine\.cls.*label: "coarse\.cls"'):
        ShardSource("set/*.tar", "right.png")
    assert ours(ShardSource("set/*.tar", "right.png", "fine.cls")) == [(11 - n, n) for n in range(12)]


def test_the_plain_fields_win_with_a_warning():
    images = {"png": IMAGES.__getitem__, "mask.png": lambda n: IMAGES[0]}
    write_set(**images, cls=lambda n: n, json=lambda n: {"label": n, "target": n % 2}, cls2=lambda n: 0)
    source = open_source("set")
    assert ours(source) == [(n, n) for n in range(12)]
    said = [line.partition(" have the ")[2].partition(",")[0] for line in source.reading_warnings()]
    assert said == ["images png and mask.png", "labels cls and cls2", "labels cls and target"]


@pytest.mark.parametrize(
    ("second", "message"),
    [("mask.png cls", "another field"), ("png coarse.cls", "another field"), ("png cls __bad__", "marked __bad__")],
)
def test_no_other_field_stands_in_for_a_lost_one(second, message):
    write_tar(Path("a.tar"), dict.fromkeys(["a.png", "a.cls", *(f"b.{field}" for field in second.split())], b"1"))
    with pytest.raises(InputError, match=message):
        open_source("a.tar")


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("left.jpg cls", "mask.png cls", r'0.tar has its images in KEY.left.jpg.*1.tar in KEY.mask.png.*: "left.jpg"'),
        ("png mask.png cls", "mask.png cls", r'KEY.png, but .* in KEY.mask.png.*image: "png"'),
        ("png fine.cls", "png coarse.cls", r'KEY.fine.cls, but .* in KEY.coarse.cls.*label: "fine.cls"'),
    ],
)
def test_shards_agree_on_their_fields(first, second, message):
    for n, fields in enumerate((first, second, first.replace("jpg", "png"))):
        write_tar(Path(f"train-{n}.tar"), {f"{n}.{field}": b"1" for field in fields.split()})
    assert len(ShardSource(["train-0.tar", "train-2.tar"])) == 2
    with pytest.raises(InputError, match=message):
        open_source("train-*.tar")


def test_only_a_json_with_a_label_makes_a_dotted_key():
    write_set(**{"input.png": IMAGES.__getitem__, "input.json": lambda n: {"width": 4}, "output.cls": lambda n: n})
    assert ours(open_source("set")) == [(n, n) for n in range(12)]
    for key, label in (("label", None), ("mine", "mine")):
        pairs = [{f"a.v{n}.png": IMAGES[n], f"a.v{n}.json": json.dumps({key: n}).encode()} for n in (1, 2)]
        assert ours(ShardSource([write_tar(Path(f"{key}.tar"), pairs[0] | pairs[1])], label=label)) == [(1, 1), (2, 2)]


@pytest.mark.parametrize("category", [7, "animal"])
def test_a_plain_label_wins_over_a_named_one_only_where_the_release_read_it(category):
    labels = {"json": lambda n: {"category": category}, "output.cls": lambda n: n}
    write_set(**{"input.png": IMAGES.__getitem__}, **labels)
    with pytest.raises(InputError, match=r'labels output\.cls and category.*label: "output\.cls"'):
        open_source("set")
    assert ours(ShardSource("set/*.tar", label="output.cls")) == [(n, n) for n in range(12)]
    write_set("plain", png=IMAGES.__getitem__, **labels)
    source = open_source("plain")
    assert {source.classes[label] for label in source.labels()} == {str(category)}


@pytest.mark.parametrize(("keys", "is_kept"), [(4, True), (5, False)])
def test_an_index_without_fields_is_kept_only_if_the_release_wrote_it(monkeypatch, keys, is_kept):
    paths = [write_tar(Path(f"{n}.tar"), {f"{n}.png": IMAGES[n], f"{n}.cls": b"1"}) for n in range(2)]
    Path(index.INDEX_FOLDER).mkdir()
    with monkeypatch.context() as earlier:
        earlier.setattr(index, "_IN_JSON", index._IN_JSON[:keys])
        (stored := Path(index.INDEX_FOLDER, "0.tar.v1")).write_bytes(content := index._build(paths[0], index.USUAL))
    assert ours(ShardSource(paths)) == [(0, 1), (1, 1)]
    assert (stored.read_bytes() == content) == is_kept


def test_a_refusal_that_the_release_cached_is_not_believed(monkeypatch):
    def refuse(*_):
        raise index.UnusableShardError("has the sample a with only input.png, output.cls.")

    path = write_tar(Path("a.tar"), {"a.input.png": IMAGES[5], "a.output.cls": b"1"})
    with monkeypatch.context() as as_released:
        as_released.setattr(index, "scan_shard", refuse)
        as_released.setattr(index, "_IN_JSON", index._IN_JSON[:4])
        Path(index.INDEX_FOLDER).mkdir()
        Path(index.INDEX_FOLDER, "a.tar.v1").write_bytes(index._build(path, index.USUAL))
    assert ours(open_source("a.tar")) == [(5, 1)]
