"""A file that claims too much is refused, in little memory."""

import gzip
import json
import os
import pickle
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest
from braceexpand import braceexpand
from hypothesis import given
from hypothesis import strategies as st

from pretrain.data.files import braces, contents, plain_pickle
from pretrain.data.opening import open_source
from pretrain.data.shards import BadShardsError, index
from pretrain.data.subset import subset
from pretrain.data.table import text as table_text
from pretrain.data.tools.unpack import scratch_in, unpacked
from pretrain.errors import InputError, UnreadableImageError
from tests.data.mutations import PAST_THE_BOUND, bounded
from tests.samples import write_hollow, write_tar

IMAGES = "a-images-idx3-ubyte"


def file(name, content=b"", size=None):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    write_hollow(name, size, content) if size else Path(name).write_bytes(content)
    return name


def shard(**labels):
    return str(write_tar(Path("a.tar"), {"a.png": b"x"} | {f"a.{kind}": text for kind, text in labels.items()}))


def shard_with(name, size, kind=tarfile.REGTYPE):
    """Its last member, the rest of the sample a, is a hole."""
    first = write_tar(Path("a.tar"), {"a.cls" if name == "a.png" else "a.png": b"1"}).read_bytes()[:1024]
    member = tarfile.TarInfo(name)
    member.size, member.type = size, kind
    return file("a.tar", first + member.tobuf(tarfile.GNU_FORMAT), 1536 + size + 1024)


def with_manifest(content=b"", size=None):
    file("_info.json", content, size)
    return shard(cls=b"1")


def idx(*shape):
    file("a-labels-idx1-ubyte")
    return file(IMAGES, struct.pack(">4I", 0x803, *shape))


def nested_pairs(depth):
    """Pickled, it is some hundred bytes. Written out, it has 2 ** depth numbers."""
    return [pair := nested_pairs(depth - 1), pair] if depth else 0


def linked_folders(levels):
    for level in range(levels):
        Path(f"{level}").mkdir()
        for name in "ab":
            Path(f"{level}", name).symlink_to(f"../{level + 1}")
    file(f"{levels}/a.png")
    return "0"


def formula(name, **arguments):
    return {"class_path": f"pretrain.formulas.{name}", "init_args": arguments}


def pipe(name):
    os.mkfifo(name)
    return name


PAST_A_LIMIT = {
    "a member": (lambda: shard_with("a.png", PAST_THE_BOUND), "image a.png of over 1,073,741,824 bytes"),
    "a label file": (lambda: shard_with("a.json", PAST_THE_BOUND), "label file a.json of over"),
    "a pax header": (lambda: shard_with("x", PAST_THE_BOUND, tarfile.XHDTYPE), "header of over"),
    "a long name": (lambda: shard_with("x", PAST_THE_BOUND, tarfile.GNUTYPE_LONGNAME), "header of over"),
    "a tar of zeros": (lambda: file("a.tar", size=PAST_THE_BOUND), "past its end marker"),
    "a label of 10^12": (lambda: shard(cls=b"1000000000000"), "out of range"),
    "a class name": (lambda: shard(json=json.dumps("9" * 5000).encode()), "up to 1,000 characters"),
    "a range": (lambda: "a-{0..99999999999}.tar", "over 100,000 shards"),
    "many ranges": (lambda: "{0..999}{a,b}" * 9 + ".tar", "over 100,000 shards"),
    "nested braces": (lambda: "{" * 900 + "a" + "}" * 900, "braces|too long"),
    "a stated number of shards": (lambda: file("s/0-of-9999999.tar")[0], "over 100,000 shards"),
    "a manifest": (lambda: with_manifest(size=PAST_THE_BOUND), "too many for a manifest"),
    "a nested manifest": (lambda: with_manifest(b"[" * 10**6), "damaged"),
    "IDX values": (lambda: idx(10**6, 1000, 1000), "the most is"),
    "IDX images": (lambda: idx(2 * 10**9, 1, 1), "the most is"),
    "IDX pixels": (lambda: idx(1, 40_000, 40_000), "the most is"),
    "IDX values that are not there": (lambda: idx(2 * 10**6, 32, 32), "but holds 0"),
    "IDX with more behind": (lambda: file(idx(1, 1, 1), Path(IMAGES).read_bytes(), PAST_THE_BOUND), "but holds more"),
    "a CIFAR batch": (lambda: file("test_batch.bin", size=3073 << 19), "too many for CIFAR"),
    "a CIFAR archive": (lambda: file("cifar-10-python.tar", size=PAST_THE_BOUND), "too many for CIFAR"),
    "a pickle's length": (lambda: file("test_batch", b"\x80\x05\x96" + struct.pack("<Q", 1 << 32)), "damaged"),
    "a pickle's memo": (lambda: file("test_batch", b"}r\xff\xff\xff\x7f."), "not a batch"),
    "a pickle's key": (lambda: file("test_batch", b"})" + b"q\0h\0\x86" * 99 + b"Ns."), "not a short string"),
    "a pickle's set": (lambda: file("test_batch", b"()" + b"2\x86" * 99 + b"\x91."), "not a short string"),
    "a pickle's labels": (
        lambda: file("test_batch", pickle.dumps({"labels": nested_pairs(99), "data": np.zeros(1, "u1")})),
        "not a batch",
    ),
    "a table": (lambda: file("a.csv", size=(4 << 30) + 1), "over 4,294,967,296 bytes"),
    "a table's line": (lambda: file("a.csv", b"path,label\n", PAST_THE_BOUND), "line of over"),
    "a table's cell": (lambda: file("a.csv", b"a.png," + b"x" * 200_000), "field limit"),
    "a table's label": (lambda: file("a.csv", b"a.png," + b"9" * 5000), "label of over"),
    "ImageNet's labels": (
        lambda: (file("val.txt", size=PAST_THE_BOUND), file("v/ILSVRC2012_val_00000001.JPEG"))[1][0],
        "too many for ImageNet",
    ),
    "deep folders": (lambda: file("a/" * 150 + "a.png")[0], "folders deep"),
    "links that multiply": (lambda: linked_folders(30), "over 100 ways"),
    "a pipe as a table": (lambda: pipe("a.csv"), "an ordinary file"),
    "a pipe as a shard": (lambda: pipe("a.tar"), "an ordinary file"),
    "classes": (lambda: formula("RCDB", classes=10**12), "must be from 1 to 1,000,000"),
    "a canvas": (lambda: formula("FractalDB", size=10**6), "must be from 16 to 4,096"),
    "an orbit": (lambda: formula("FractalDB", points=10**12), "must be from 1 to 10,000,000"),
    "a class's CSV": (
        lambda: formula("FractalDB", classes=1, csv_folder=file("c/a.csv", size=PAST_THE_BOUND)[0]),
        "100,000",
    ),
}


@pytest.mark.parametrize(("make", "message"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_past_a_limit_the_source_is_refused(make, message):
    setting = make()
    with pytest.raises(InputError, match=message), bounded():
        open_source(setting)


def test_a_huge_image_file_is_unreadable():
    source = open_source(file("set/cat/a.png", size=PAST_THE_BOUND)[:3])
    with pytest.raises(UnreadableImageError, match="over 1,073,741,824 bytes"), bounded():
        source.picture(0)


def test_a_huge_index_is_made_anew():
    open_source(shard(cls=b"1"))
    file(path := ".pretrain-index/a.tar.v1", Path(path).read_bytes(), PAST_THE_BOUND)
    with bounded():
        assert open_source("a.tar").label(0) == 1


def test_an_index_with_sound_checksums_cannot_claim_more_than_its_shard_holds(monkeypatch):
    monkeypatch.setattr(index, "scan_shard", lambda *_: index.Scan(np.array([(512, 1 << 30, 1)], index.SAMPLE), []))
    with pytest.raises(InputError, match=r"index of a\.tar is damaged"), bounded():
        open_source(shard(cls=b"1")).stored(0)


def test_a_formula_may_have_more_images_than_can_be_listed():
    source = open_source(formula("RCDB", classes=2, instances=10**12))
    with pytest.raises(InputError, match="too many to pack"), bounded():
        subset(source, 1)
    with pytest.raises(InputError, match="held_out_instances"):
        source.held_out(10**19)


def test_a_compressed_file_that_expands_hugely_is_refused(monkeypatch):
    monkeypatch.setattr(contents, "FREELY_EXPANDED_BYTES", 1 << 20)
    zeros = gzip.compress(bytes(1 << 20)) * 1000
    header = gzip.compress(Path(idx(1000, 1000, 1000)).read_bytes())
    for name in (file(f"{IMAGES}.gz", header + zeros), file("cifar-10-python.tar.gz", zeros)):
        with pytest.raises(InputError, match="over 100 times"), bounded():
            open_source(name)
    with pytest.raises(BadShardsError) as refusal:
        open_source(file("a.tar.gz", zeros))
    with pytest.raises(InputError, match="over 100 times"), scratch_in(Path("out"), "train") as scratch:
        unpacked(refusal.value, scratch)
    assert not os.listdir("out")


def test_the_lines_of_a_table_and_the_steps_of_a_pickle_are_counted(monkeypatch):
    monkeypatch.setattr(table_text, "MOST_TABLE_LINES", 99)
    monkeypatch.setattr(plain_pickle, "MOST_PICKLE_STEPS", 99)
    for name, content in (("a.csv", b"\n" * 100), ("test_batch", b"]" * 100)):
        with pytest.raises(InputError, match="over 99"):
            open_source(file(name, content))


PATTERNS = st.recursive(
    st.sampled_from(["a", "", "{08..10}", "{5..-1..3}", "{a..b}", "\\{"]),
    lambda inner: st.lists(inner, max_size=3).flatmap(
        lambda parts: st.sampled_from(["".join(parts), "{" + ",".join(parts) + "}"])
    ),
    max_leaves=6,
)


@given(PATTERNS)
def test_braces_are_counted_as_they_expand(pattern):
    names = list(braceexpand(pattern))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(braces, "MOST_SHARDS", len(names))
        assert braces.expand_braces(pattern) == names
        patch.setattr(braces, "MOST_SHARDS", len(names) - 1)
        with pytest.raises(InputError, match="Correct the range"):
            braces.expand_braces(pattern)
