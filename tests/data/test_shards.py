import gzip
import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

from pretrain.data import shard_index, shards
from pretrain.data.opening import open_source
from pretrain.data.order import SampleOrder
from pretrain.data.tar_scan import scan_shard
from pretrain.errors import InputError
from tests.commands import as_plain_user
from tests.samples import numbered_images, write_shards


def tar_of(members, form=tarfile.PAX_FORMAT):
    with tarfile.open("a.tar", "w", format=form) as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return Path("a.tar")


@pytest.fixture
def folder(tmp_path):
    return write_shards(tmp_path / "shards", *numbered_images(25), 10)


@pytest.mark.parametrize("form", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT])
def test_each_kind_of_tar_is_read(form):
    deep = f"./v1.2/{'long' * 20}/{'名前' * 5}"
    members = {"__meta__/x.json": b"", f"{deep}a.cls": b"7\n", f"{deep}a.JPEG": b"one", "._b.png": b"", "README": b""}
    path = tar_of({**members, "b.png": b"two" * 400, "b.json": b"{}", "b.cls": b"0"}, form)
    found = [(path.read_bytes()[at : at + size], label) for at, size, label in scan_shard(path).tolist()]
    assert found == [(b"one", 7), (b"two" * 400, 0)]


def test_a_shard_cut_at_any_block_is_refused():
    whole = tar_of({f"{key}.{kind}": b"1" for key in "abc" for kind in ("png", "cls")}).read_bytes()
    for length in range(0, 12 * 512 + 1, 256):
        Path("a.tar").write_bytes(whole[:length])
        with pytest.raises(InputError, match="Copy it again"):
            scan_shard(Path("a.tar"))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (gzip.compress, "compressed"),
        (lambda tar: tar + tar, "past its end"),
        (lambda tar: b"x" + tar[1:], "damaged"),
        (lambda tar: b"<html>" * 200, "no tar"),
    ],
)
def test_a_spoilt_shard_is_refused(spoil, message):
    path = tar_of({"a.png": b"x", "a.cls": b"1"})
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        scan_shard(path)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"a.png": b"x"}, "one cls"),
        ({"a.1.png": b"x", "a.1.cls": b"1"}, "first dot"),
        ({"a.png": b"x", "a.cls": b"-1"}, "out of range"),
        ({"a.png": b"x", "a.cls": b"cat"}, "whole number"),
    ],
)
def test_an_incomplete_sample_is_refused(members, message):
    with pytest.raises(InputError, match=message):
        scan_shard(tar_of(members))


def test_a_folder_a_glob_and_braces_name_the_same_shards(folder):
    sources = [open_source(f"{folder}{pattern}") for pattern in ("", "/part-*.tar", "/part-{000..002}.tar")]
    assert {(len(source), source.fingerprint()) for source in sources} == {(25, sources[0].fingerprint())}
    with pytest.raises(InputError, match=r"part-003\.tar does not exist"):
        open_source(f"{folder}/part-{{000..003}}.tar")


def test_the_index_is_built_once_and_again_when_a_shard_or_the_index_changes(folder, monkeypatch):
    scanned = []
    monkeypatch.setattr(shard_index, "scan_shard", lambda path: scanned.append(path.name) or scan_shard(path))
    open_source(str(folder))
    open_source(str(folder))
    assert len(scanned) == 3
    write_shards(folder, *numbered_images(4), 10)
    os.truncate(folder / ".pretrain-index/part-002.tar.v1", 60)
    assert len(open_source(str(folder))) == 19
    assert sorted(scanned[3:]) == ["part-000.tar", "part-002.tar"]


def test_the_index_of_a_read_only_folder_goes_to_the_cache(folder):
    folder.chmod(0o555)
    code = f"from pretrain.data.opening import open_source; open_source({str(folder)!r})"
    subprocess.run([*as_plain_user(), sys.executable, "-c", code], check=True)
    assert shard_index.cached_index(folder / "part-000.tar").path.is_relative_to(os.environ["PRETRAIN_CACHE"])


def test_an_epoch_fetches_each_block_in_one_read(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "BLOCK_BYTES", 45_000)
    source = open_source(str(write_shards(tmp_path, *numbered_images(240), 100)))
    reads, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda file, size, at: reads.append(size) or pread(file, size, at))
    order = SampleOrder(240, 16, 15, seed=0, samples_per_block=source.samples_per_block)
    for step in range(15):
        source.read_ahead(order.indices(step, np.arange(16)))
    assert source.samples_per_block == 8
    assert len(reads) == 31  # one of the 30 blocks lies in two shards
    assert sorted(reads)[2] > 28_000
