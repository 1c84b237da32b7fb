"""A damaged file is refused as bad input, or read as a reference reads it."""

import csv
import gzip
import io
import json
import pickle
import struct
import tarfile
import zlib
from pathlib import Path

import numpy as np
import pytest

from pretrain.data.files.tar import members_of
from pretrain.data.shards import ShardSource, index
from pretrain.data.shards.scan import scan_shard
from pretrain.data.sources.cifar import CifarSource
from pretrain.data.sources.folders import FolderSource
from pretrain.data.sources.idx import IdxSource
from pretrain.data.table import TableSource
from tests.data.mutations import fuzz, mutated, with_sound_checksums
from tests.samples import numbered_images, write_idx, write_tar


def shard_of(form):
    stems = ["a", "名前", "deep/" * 25 + "b", "c.v1"]
    members = {}
    for number, stem in enumerate(stems):
        kind, label = ("json", b'{"label": %d}') if number % 2 else ("cls", b"%d")
        members |= {f"{stem}.png": b"pixels%d" % number * 80, f"{stem}.{kind}": label % number}
    return write_tar(Path("a.tar"), members, form).read_bytes()


def test_a_tar_is_refused_or_read_as_tarfile_reads_it():
    tars = [shard_of(form) for form in (tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT)]
    records = [b"12 size=560\n", b"14 path=z.png\n", b"22 GNU.sparse.major=1\n", b"22 GNU.sparse.name=ab\n"]
    words = [*(bytes([kind]) for kind in b"\0\n\x80\xff 01257xXgLKS/.=-"), *records]
    fields = [(0, 1), (0, 40), (124, 125), (124, 136), (156, 157), (156, 157), (257, 265), (345, 350), (0, 512)]

    def case(draws):
        tar = draws.choice(tars)
        block = 512 * draws.randrange(len(tar.rstrip(b"\0")) // 512 + 2)
        tar = with_sound_checksums(mutated(tar, draws, words, [(block + a, block + b) for a, b in fields]))
        ours = list(members_of(io.BytesIO(tar), 0, len(tar)))
        Path("a.tar").write_bytes(tar)
        samples = scan_shard(Path("a.tar")).records.tolist()
        with tarfile.open("a.tar", "r:", errors="backslashreplace") as file:
            theirs = [each for each in file if not each.isdir()]
        for our, their in zip(ours, theirs, strict=True):
            assert (our.offset, our.size) == (their.offset_data, their.size)
            assert not our.is_plain_file or (their.isfile() and not their.issparse())
            is_ustar, has_prefix = tar.startswith(b"ustar\0", our.offset - 255), tar[our.offset - 167]
            if is_ustar or not has_prefix:  # GNU keeps times in that field
                assert our.name.rstrip("/") == their.name.rstrip("/")
        assert {sample[:2] for sample in samples} <= {(each.offset_data, each.size) for each in theirs}

    fuzz(case)


def samples_of(source):
    assert source.labels().tolist() == [source.label(at) for at in range(len(source))]
    source.read_ahead(np.arange(len(source)))
    return [(source.stored(at), source.classes[source.label(at)], source.name_of(at)) for at in range(len(source))]


@pytest.mark.usefixtures("_unsynced")
def test_a_damaged_index_is_never_believed_and_a_forged_one_does_no_harm():
    labels = {f"{n}.{kind}": b'"class %d"' % n for n in range(3) for kind in ("png", "json")}
    shard = write_tar(Path("a.tar"), labels)
    expected, path = samples_of(ShardSource([shard])), Path(".pretrain-index/a.tar.v1")
    sound, records_at = path.read_bytes(), index._HEADER.size

    def case(draws):
        content = mutated(sound, draws, [b"[", b"null", b'"', b"{}", b"1e999"])
        if is_forged := draws.random() < 0.5:
            records, rest = content[records_at : records_at + 48], content[records_at + 48 : -4]
            header = content[: records_at - 4] + struct.pack("<I", zlib.crc32(records))
            content = header + records + rest + index._seal(header, rest)
        path.write_bytes(content)
        found = samples_of(ShardSource([shard]))
        assert is_forged or found == expected

    fuzz(case)


def test_a_damaged_manifest_is_refused_or_leaves_the_samples_as_they_are():
    shard = write_tar(Path("a.tar"), {"a.png": b"x", "a.cls": b"1"})
    ours = {"classes": ["ant", "bee"], "made_from": "x", "left_out": ["y"]}
    split = {"filenames": ["a.tar"], "shard_lengths": [1], "pretrain": ours}
    sound = json.dumps({"pretrain": {"format": 1}, "splits": {"train": split}}).encode()

    def case(draws):
        Path("_info.json").write_bytes(mutated(sound, draws, [b"[", b"null,", b"[1],", b"\\u0000", b"\\ud800", b"1"]))
        source = ShardSource([shard])
        assert (len(source), source.label(0), type(source.classes[1])) == (1, 1, str)

    fuzz(case)


def test_idx_files_are_refused_or_read_as_their_headers_say():
    paths = [write_idx(Path(), *numbered_images(4)), Path("part-labels-idx1-ubyte")]
    sound = [path.read_bytes() for path in paths]

    def case(draws):
        plain, which, stage = list(sound), draws.randrange(2), draws.choice(["plain", "before gzip", "after gzip"])
        if stage != "after gzip":
            plain[which] = mutated(sound[which], draws, [b"\x08", b"\x1f\x8b", b"BZh", b"\xfd7zXZ"])
        stored = plain[:] if stage == "plain" else [gzip.compress(each, mtime=0) for each in plain]
        if stage == "after gzip":
            stored[which] = mutated(stored[which], draws)
        for path, content in zip(paths, stored, strict=True):
            path.write_bytes(content)
        source = IdxSource(paths[0])
        images = np.array([source.picture(at).whole() for at in range(len(source))])
        assert plain[0] == struct.pack(">4I", 0x803, *images.shape) + images.tobytes()
        assert plain[1] == struct.pack(">2I", 0x801, len(source)) + source.labels().tobytes()

    fuzz(case)


def python_2_pickle(planes, labels):
    """As the published files are written."""
    dtype = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    array = b"cnumpy.core.multiarray\n_reconstruct\nq\x03cnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K%cM\x00\x0c\x86"
    array = array % len(planes) + dtype + b"\x89T" + struct.pack("<I", planes.size) + planes.tobytes() + b"tb"
    return b"\x80\x02}q\x01(U\x04dataq\x02" + array + b"U\x06labels](" + b"".join(b"K%c" % n for n in labels) + b"eu."


class Recorded:
    """Lets Python's own unpickler be the reference, without handing NumPy a damaged state."""

    def __init__(self, *arguments):
        self.parts = arguments

    def __setstate__(self, state):
        self.parts = state


class Reference(pickle._Unpickler):
    def find_class(self, module, name):
        return str.encode if name == "encode" else Recorded


@pytest.mark.filterwarnings("ignore:invalid .*escape")
def test_cifar_is_refused_or_read_as_pickle_reads_it():
    planes, names = (np.arange(2 * 3072) % 251).astype(np.uint8).reshape(2, -1), [f"c{n}" for n in range(10)]
    batches = [pickle.dumps({"labels": [3, 7], "data": planes}, protocol) for protocol in (2, 4, 5)]
    batches.append(python_2_pickle(planes, [3, 7]))
    meta, binary = pickle.dumps({"label_names": names}, 2), b"\3" + planes[0].tobytes() + b"\7" + planes[1].tobytes()
    archive = write_tar(Path("whole"), {"cifar/test_batch.bin": binary}).read_bytes()
    words = [bytes([step]) for step in b"()]}.0126abdehlqrstuKJNR\x85\x86\x88\x8e\x93\x94\x96"]

    def case(draws):
        form, batch, labels, pixels = draws.randrange(8), draws.choice(batches), [3, 7], planes.tobytes()
        if form == 0:
            Path("set.tgz").write_bytes(mutated(gzip.compress(archive, 1, mtime=0), draws))
            source = CifarSource("set.tgz", "test")
        elif form == 1:
            Path("test_batch.bin").write_bytes(content := mutated(binary, draws))
            source, labels = CifarSource("test_batch.bin"), list(content[::3073])
            pixels = b"".join(content[at + 1 : at + 3073] for at in range(0, len(content), 3073))
        else:
            batch = batch if form == 2 else mutated(batch, draws, words, [(0, 260), (len(batch) - 130, len(batch))])
            Path("test_batch").write_bytes(batch)
            Path("batches.meta").write_bytes(mutated(meta, draws, words) if form == 2 else meta)
            source = CifarSource("test_batch")
            try:
                loaded = Reference(io.BytesIO(batch), encoding="bytes").load()
            except Exception:  # such as for a frame's length, or a call that we need not make
                return "read further than pickle"
            labels, array = (loaded.get(key, loaded.get(key.encode())) for key in ("labels", "data"))
            pixels = array.parts[0 if len(array.parts) == 4 else 4]
        assert source.labels().tolist() == labels
        assert b"".join(source.picture(at).whole().transpose(2, 0, 1).tobytes() for at in range(len(source))) == pixels
        assert len(set(source.classes)) == 10
        return None

    fuzz(case)


def test_a_table_is_refused_or_keeps_every_untouched_row():
    rows = [("a 1.png", "cat"), ("b.png", "猫"), ("c.png", "big dog"), ("d.png", "7"), ("e.png", "cat")]
    for name, _ in rows:
        Path(name).touch()
    words = [each.encode() for each in [*"\"',;\t \r\n\0~\\/9²\ufeff\x85", "sep=", 'sep="\n', ".png", "#N/A", "path"]]

    def case(draws):
        text, encoding = io.StringIO(), draws.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16", "cp932"])
        style = {"delimiter": draws.choice(",;\t"), "quoting": draws.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])}
        csv.writer(text, **style).writerows([("path", "label")] * draws.randrange(2) + rows)
        Path("t.csv").write_bytes(content := mutated(text.getvalue().encode(encoding), draws, words))
        source = TableSource("t.csv")
        found = {source.name_of(at): source.classes[source.label(at)] for at in range(len(source))}
        for (name, label), line in zip(rows, text.getvalue().splitlines()[-len(rows) :], strict=True):
            if label.isascii() and encoding != "utf-16" and f"\r\n{line}\r\n".encode() in content:
                assert found.get(f"./{name}") == label, content

    fuzz(case)


@pytest.mark.usefixtures("_unsynced")
def test_a_damaged_index_of_a_set_is_never_believed():
    shards = [write_tar(Path(f"{n}.tar"), {"a.png": b"x", "a.json": b'{"labels": ["c%d", "d"]}' % n}) for n in (0, 1)]
    expected, (path,) = samples_of(ShardSource(shards)), Path(".pretrain-index").glob("set-*")
    sound = path.read_bytes()

    def case(draws):
        path.write_bytes(mutated(sound, draws))
        assert samples_of(ShardSource(shards)) == expected

    fuzz(case)


@pytest.mark.usefixtures("_unsynced")
def test_a_damaged_listing_of_a_folder_is_never_believed(monkeypatch):
    monkeypatch.setenv("PRETRAIN_CACHE", str(Path("cache").absolute()))
    for name in ("set/ant/1.png", "set/ant/2.png", "set/bee/3.png", "set/4.png", "set/notes.txt"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    expected, (path,) = samples_of(FolderSource("set")), Path("cache/listings").glob("*.v*")
    sound = path.read_bytes()

    def case(draws):
        path.unlink()  # an earlier source may still have it mapped
        path.write_bytes(content := mutated(sound, draws, [b"[", b"null", b'"', b"\n"]))
        assert samples_of(FolderSource("set")) == expected
        return "read" if path.read_bytes() == content else "refused"

    fuzz(case)
