import gzip
import os
import shutil
import subprocess
import sys
import tarfile
from functools import partial
from pathlib import Path

import pytest

from pretrain.data.opening import open_source
from pretrain.data.shards import index
from pretrain.data.shards.fields import UnusableShardError
from pretrain.data.shards.scan import scan_shard
from pretrain.errors import InputError
from tests.commands import as_plain_user, pretrain
from tests.samples import encoded, numbered_images, write_shards, write_tar

tar_of = partial(write_tar, Path("a.tar"))


@pytest.fixture
def folder(tmp_path):
    return write_shards(tmp_path / "shards", *numbered_images(25), 10)


@pytest.mark.parametrize("form", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT])
def test_each_kind_of_tar_is_read(form):
    deep = f"./v1.2/{'long' * 20}/{'名前' * 5}"
    members = {"__meta__/x.json": b"", f"{deep}a.cls": b"7\n", f"{deep}a.JPEG": b"one", "._b.png": b"", "README": b""}
    path = tar_of({**members, "b.png": b"two" * 400, "b.json": b"{}", "b.cls": b"0"}, form)
    found = [(path.read_bytes()[at : at + size], label) for at, size, label in scan_shard(path).records.tolist()]
    assert found == [(b"one", 7), (b"two" * 400, 0)]


def test_a_shard_cut_at_any_byte_is_refused_or_read_whole():
    path = tar_of({f"{key}.{kind}": b"1" for key in ("a", "名") for kind in ("png", "cls")})
    whole, refused = scan_shard(path).records.tolist(), 0
    for length in reversed(range(14 * 512)):
        os.truncate(path, length)
        try:
            assert scan_shard(path).records.tolist() == whole
        except UnusableShardError:
            refused += 1
    assert refused == 13 * 512  # up to the end of the first block of zeros


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (gzip.compress, "compressed.*pretrain data shard"),
        (lambda tar: b"", "is empty"),
        (lambda tar: bytes(1024), "no samples"),
        (lambda tar: tar + tar, "past its end"),
        (lambda tar: tar[:1024] + bytes(17 << 20), "past its end"),
        (lambda tar: b"x" + tar[1:], "damaged"),
        (lambda tar: b"<html>" * 200, "not a tar"),
    ],
)
def test_a_spoilt_shard_is_refused(spoil, message):
    path = tar_of({"a.png": b"x", "a.cls": b"1"})
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(InputError, match=rf"a\.tar.*{message}"):
        open_source("a.tar")


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"a.png": b"x"}, "one cls"),
        ({"a.png": b"x", "a.json": b"{"}, "json is damaged"),
        ({"a.png": b"x", "a.cls": b"1", "b.png": b"x", "b.json": b'"cat"'}, "both numbers and names"),
        ({"a.png": b"x", "a.cls": b"-1"}, "out of range"),
        ({"a.png": b"x", "a.cls": b"cat"}, "whole number"),
    ],
)
def test_an_incomplete_sample_is_refused(members, message):
    with pytest.raises(InputError, match=message):
        open_source(str(tar_of(members)))


def test_a_folder_a_glob_and_braces_name_the_same_shards(folder):
    sources = [open_source(f"{folder}{pattern}") for pattern in ("", "/part-*.tar", "/part-{000..002}.tar")]
    assert {(len(source), source.fingerprint()) for source in sources} == {(25, sources[0].fingerprint())}
    with pytest.raises(InputError, match=r"part-003\.tar does not exist"):
        open_source(f"{folder}/part-{{000..003}}.tar")


def test_a_list_in_braces_may_be_longer_than_a_files_name(folder):
    names = [shard.rename(folder / f"{'long' * 30}-{shard.name}").name for shard in sorted(folder.glob("*.tar"))]
    pattern = f"{folder}/{{{','.join(names)}}}"
    assert len(open_source(pattern)) == 25
    pretrain("data", "preview", pattern, "sheet.png")
    assert Path("sheet.png").exists()


def test_the_index_is_built_once_and_again_when_a_shard_or_the_index_changes(folder, monkeypatch):
    scanned = []
    monkeypatch.setattr(index, "scan_shard", lambda path, _: scanned.append(path.name) or scan_shard(path))
    open_source(str(folder))
    open_source(str(folder))
    assert len(scanned) == 3
    write_shards(folder, *numbered_images(4), 10)
    os.truncate(folder / ".pretrain-index/part-002.tar.v1", 60)
    assert len(open_source(str(folder))) == 19
    assert sorted(scanned[3:]) == ["part-000.tar", "part-002.tar"]


def test_a_copy_keeps_its_index_but_a_change_that_keeps_the_size_and_the_time_does_not(monkeypatch):
    def relabel(path, label):
        before = path.stat()
        while path.stat().st_ctime_ns == before.st_ctime_ns:
            write_tar(path, {"a.png": b"x", "a.cls": label})
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    Path("set").mkdir()
    open_source(str(write_tar(Path("set/a.tar"), {"a.png": b"x", "a.cls": b"1"})))
    shutil.copytree("set", "same"), shutil.copytree("set", "other")
    relabel(Path("set/a.tar"), b"2"), relabel(Path("other/a.tar"), b"3")
    assert [open_source(name).label(0) for name in ("set", "other")] == [2, 3]
    monkeypatch.setattr(index, "scan_shard", None)
    assert open_source("same").label(0) == 1


def test_a_copy_keeps_its_index_where_times_are_whole_seconds(monkeypatch):
    Path("set").mkdir()
    os.utime(write_tar(Path("set/a.tar"), {"a.png": b"x", "a.cls": b"1"}), (0, 100.75))
    open_source("set")
    os.utime(shutil.copytree("set", "copy") + "/a.tar", (0, 100))
    monkeypatch.setattr(index, "scan_shard", None)
    assert open_source("copy").label(0) == 1


def test_an_index_with_a_damaged_record_is_refused_once_and_then_made_anew():
    open_source(str(tar_of({"a.png": b"x", "a.cls": b"1"})))
    with open(".pretrain-index/a.tar.v1", "r+b") as file:
        file.seek(index._HEADER.size + 12)
        file.write(b"\0")
    with pytest.raises(InputError, match=r"index of a\.tar is damaged"):
        open_source("a.tar").label(0)
    assert open_source("a.tar").label(0) == 1


def test_a_damaged_index_of_the_set_is_made_anew_without_a_scan(folder, monkeypatch):
    expected = open_source(str(folder)).labels().tolist()
    (path,) = folder.glob(".pretrain-index/set-*")
    sound = path.read_bytes()
    monkeypatch.setattr(index, "scan_shard", None)
    for damaged in (b"", sound[:-1], sound + b"x", b"\xff" * 4 + sound[4:], sound[:50] + b"x" + sound[51:]):
        path.write_bytes(damaged)
        assert open_source(str(folder)).labels().tolist() == expected
    path.write_bytes(sound[:-4] + b"\1\0\0\0")
    with pytest.raises(InputError, match=r"index of .*part-002\.tar is damaged"):
        open_source(str(folder)).label(24)
    assert open_source(str(folder)).labels().tolist() == expected


def with_first(member, content=b""):
    """A tar that begins with this, and goes on with the samples a and b."""
    rest = tar_of({f"{key}.{kind}": b"1" for key in "ab" for kind in ("png", "cls")}).read_bytes()
    Path("a.tar").write_bytes(member.tobuf() + content + bytes(-len(content) % 512) + rest)
    return Path("a.tar")


def header(kind, size=0, name="x"):
    member = tarfile.TarInfo(name)
    member.type, member.size = kind, size
    return member


@pytest.mark.parametrize(
    ("member", "content"),
    [
        (header(tarfile.DIRTYPE, 2048), b""),
        (header(tarfile.XHDTYPE, 26), b"26 comment=\n14 path=z.png\n"),
        (header(tarfile.XGLTYPE, 14), b"14 comment=ab\n"),
    ],
)
def test_a_folders_size_or_a_comment_hides_no_sample(member, content):
    assert len(scan_shard(with_first(member, content)).records) == 2


@pytest.mark.parametrize(
    ("kind", "content", "message"),
    [
        (tarfile.XHDTYPE, b"22 GNU.sparse.major=1\n", "sparse file a.png"),
        (tarfile.GNUTYPE_SPARSE, b"", "sparse file x"),
        (tarfile.XHDTYPE, b"12 size=400\n", "damaged"),
        (tarfile.XHDTYPE, b"99 path=a.png\n", "damaged"),
        (tarfile.XGLTYPE, b"14 path=z.png\n", "damaged"),
        pytest.param(tarfile.XHDTYPE, b"1" * 10**6, "damaged", id="a million digits"),
    ],
)
def test_a_header_that_would_be_misread_is_refused(kind, content, message):
    with pytest.raises(UnusableShardError, match=message):
        scan_shard(with_first(header(kind, len(content)), content))


def test_the_index_of_a_read_only_folder_goes_to_the_cache(folder):
    folder.chmod(0o555)
    code = f"from pretrain.data.opening import open_source; open_source({str(folder)!r})"
    subprocess.run([*as_plain_user(), sys.executable, "-c", code], check=True)
    assert index.indexes_of([folder / "part-000.tar"])[0].path.is_relative_to(os.environ["PRETRAIN_CACHE"])


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([b'{"label": 2}', b'{"cls": 0.0}', b"1"], ["2", "0", "1"]),
        ([b'{"label": "dog"}', b'{"class_name": "\\u732b"}', b'{"label": "cat"}'], ["dog", "猫", "cat"]),
    ],
)
def test_labels_may_be_in_json_and_keys_may_have_dots(labels, expected):
    parts = [{f"photo.v{n}.png": b"x", f"photo.v{n}.json": label} for n, label in enumerate(labels)]
    source = open_source(str(tar_of(parts[0] | parts[1] | parts[2])))
    assert [source.classes[label] for label in source.labels()] == expected


def test_dotted_names_beside_plain_ones_are_samples_only_with_a_label_of_their_own():
    members = {"a.cls": b"0", "a.flip.cls": b"1", "a.flip.jpg": b"x", "a.jpg": b"x", "b.jpg": b"x", "b.mask.png": b"x"}
    members |= {"b.cls": b"2", "Thumbs.db": b"", ".cache/c.jpg": b"", "__rest__/d.jpg": b"x", "__rest__/d.cls": b"3"}
    assert scan_shard(tar_of(members)).records["label"].tolist() == [1, 0, 2, 3]


def test_each_setting_takes_its_own_split_of_a_folder_or_is_warned(folder):
    for old, new in zip(sorted(folder.iterdir()), ("train-0.tar", "extra-0.tar", "eval-0.tar"), strict=True):
        old.rename(folder / new)
    train, val = (open_source("shards", key) for key in ("data.train", "data.val"))
    assert (len(train), len(val), val.notes) == (10, 5, ["shards: left out files that are not val shards: extra-0.tar"])
    assert "joins train and val" in open_source("shards/*.tar").notes[0]
    for name in ("extra-0.tar", "eval-0.tar"):
        (folder / name).unlink()
    assert "has no val shards" in open_source("shards", "data.val").notes[0]


def test_names_that_state_the_number_of_shards_show_a_missing_last_one(folder):
    for number, path in enumerate(sorted(folder.iterdir()), 1):
        path.rename(folder / f"{number:02}-of-04.tar")
    with pytest.raises(InputError, match=r"04-of-04\.tar does not exist"):
        open_source(str(folder))


def test_a_gap_in_the_numbers_is_a_missing_shard(folder):
    (folder / "part-001.tar").unlink()
    for pattern in ("", "/*.tar"):
        with pytest.raises(InputError, match=r"part-001\.tar does not exist"):
            open_source(f"{folder}{pattern}")
    assert len(open_source(f"{folder}/part-{{000,002}}.tar")) == 15


def test_a_shard_that_is_cut_during_a_run_is_named(folder):
    source = open_source(str(folder))
    os.truncate(folder / "part-001.tar", 5000)
    with pytest.raises(InputError, match=r"part-001\.tar was cut or changed"):
        source.picture(19)


def test_only_shards_that_are_sorted_by_class_count_as_such(tmp_path):
    images, labels = numbered_images(60)
    orders = {"sorted": sorted(labels), "mixed": labels, "uneven": [0] * 25 + [1] + [0] * 20 + [2] + [0] * 13}
    found = {name: open_source(str(write_shards(tmp_path / name, images, each, 20))) for name, each in orders.items()}
    assert [name for name, source in found.items() if source.is_sorted_by_class] == ["sorted"]


def test_imagenets_own_tar_of_tars_is_read_as_it_is():
    classes = {"n01440764": 7, "n01443537": 9}
    images = {name: encoded(numbered_images(10)[0][value]) for name, value in classes.items()}
    inner = {f"{name}.tar": tar_of({f"{name}_18.JPEG": image}).read_bytes() for name, image in images.items()}
    source = open_source(str(tar_of(inner)))
    assert {source.classes[source.label(at)]: source.picture(at).whole()[0, 0] for at in range(2)} == classes
