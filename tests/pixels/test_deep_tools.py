import io
import json
import re
import sys
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from pretrain.data.depth import at_depth
from pretrain.data.files.decode import decode
from pretrain.data.opening import open_source
from tests.pixels.test_depth import DEEP, FILES, FIVE, Own, folders, npy, tiff

ONE_WORKER = ["--workers", 1]


def pixels_in(source):
    return [np.atleast_3d(at_depth(source, at).whole()) for at in range(len(source))]


def test_check_says_what_the_images_hold_and_names_a_damaged_one(says):
    folders([FILES["contiguous"][0]] * 4 + [FILES["float"][0]])
    said = says("data", "check", "cells", *ONE_WORKER)
    assert "4 with 5 channels of uint16, 1 with 1 channel of float64" in said
    assert f"values from {FILES['float'][1].min():g} to {FIVE.max()}" in said
    assert re.search("differ in their number of channels: 1 in cells/0/004.tif", said)
    assert "Set data.value_range" in said
    Path("cells/0/004.tif").write_bytes(FILES["contiguous"][0][:-9])
    Path("deep.yaml").write_text("data: {train: cells, value_range: auto}")
    for source in ("cells", "deep.yaml"):
        assert re.search("bad +cells/0/004.tif", said := says("data", "check", source, *ONE_WORKER, expect=2))
    assert "warning" not in said


@pytest.mark.parametrize("action", ["shard", "render"])
@pytest.mark.parametrize("name", ["planar lzw", "float", "png 1", "png 2", "png 3", "png 4", "ppm", "npy first"])
def test_packing_keeps_every_bit_and_resizing_the_type(action, name, says):
    content, pixels, _ = FILES[name]
    folders([content] * 2, "npy" if "npy" in name else "png")
    says("data", action, "cells", "whole", *ONE_WORKER)
    assert [open_source("whole").stored(at) for at in range(2)] == [content] * 2
    says("data", action, "cells", "half", "--resize", 6, *ONE_WORKER)
    planes = [Image.fromarray(np.float32(plane)).resize((10, 6), Image.BICUBIC) for plane in pixels.transpose(2, 0, 1)]
    half = pixels_in(open_source("half"))[0]
    assert half.dtype == pixels.dtype
    assert np.abs(half - np.dstack(planes)).max() < 0.52
    if name in ("png 1", "png 3", "ppm"):  # a run in 8 bits can still read it
        assert np.array_equal(np.atleast_3d(decode(open_source("half").stored(0), "")), half >> 8)


def test_a_users_arrays_are_packed_whole(says):
    says("data", "shard", json.dumps({"class_path": f"{Own.__module__}.Own"}), "out", *ONE_WORKER)
    assert np.array_equal(pixels_in(open_source("out")), [FIVE] * 10)


def test_parquet_cells_keep_their_depth(says, monkeypatch):
    monkeypatch.setenv("PRETRAIN_CACHE", str(Path("cache").absolute()))
    cells = [{"bytes": FILES[name][0], "path": None} for name in ("planar lzw", "npy first") * 5]
    pq.write_table(pa.table({"image": cells, "label": [0, 1] * 5}), "cells.parquet")
    assert np.array_equal(pixels_in(open_source("cells.parquet")), [FIVE] * 10)
    assert "5 channels at full depth" in says("fit", *DEEP, "--data.train", "cells.parquet")


def test_in_a_shard_an_array_never_stands_in_for_a_lost_image(says):
    members = {"a.tif": FILES["contiguous"][0], "a.npy": npy(FIVE // 2), "a.cls": b"0"}
    for name, more in (("whole.tar", {}), ("lost.tar", {"b.npy": npy(FIVE // 2), "b.cls": b"1"})):
        with tarfile.open(name, "w") as tar:
            for member, content in (members | more).items():
                (header := tarfile.TarInfo(member)).size = len(content)
                tar.addfile(header, io.BytesIO(content))
    assert np.array_equal(pixels_in(open_source("whole.tar")), [FIVE])
    assert "sample b" in says("data", "check", "lost.tar", expect=2)


@pytest.mark.parametrize(
    "lines",
    [
        ["file,label", "cells/0/000.npy,x", "cells/1/001.npy,y"],
        ["cells/0/000.npy,x", "cells/1/001.npy,y"],
        ["cells/0/000.npy x", "cells/1/001.npy y"],
        ["class,scan,site", "x,cells/0/000.npy,1", "y,cells/1/001.npy,1"],
        ["id,label", "cells/0/000,x", "cells/1/001,y"],
    ],
)
def test_a_table_may_list_arrays(lines):
    folders([npy(FIVE), npy(FIVE // 2)], "npy")
    Path("table.csv").write_text("\n".join(lines))
    assert list((source := open_source("table.csv")).classes) == ["x", "y"]
    assert np.array_equal(pixels_in(source), [FIVE, FIVE // 2])


@pytest.mark.parametrize("flags", [[], ["--augment", "--data.value_range", "auto", "--data.augment.enabled", "false"]])
def test_a_preview_shows_a_faint_image(flags, says):
    faint = np.full((8, 8, 5), 1000, np.uint16)
    faint[:, 4:] += 1
    folders([tiff(faint, photometric="minisblack", planarconfig="contig")] * 2)
    says("data", "preview", "cells", "sheet.png", "--count", 1, *flags)
    sheet = np.asarray(Image.open("sheet.png"), int)
    assert (sheet[100, 170] - sheet[100, 30] > 90).all()


def test_a_preview_is_not_flattened_by_a_mark_for_missing_data(says):
    heights = np.tile(np.arange(8, dtype=np.float32), (8, 1))
    heights[0, 0] = np.finfo(np.float32).min
    folders([tiff(heights)] * 2)
    says("data", "preview", "cells", "sheet.png", "--count", 1)
    sheet = np.asarray(Image.open("sheet.png"), int)
    assert (sheet[100, 170] - sheet[100, 30] > 90).all()


def test_without_the_extra_the_message_has_the_fix(says, monkeypatch):
    folders([FILES["contiguous"][0]] * 10)
    monkeypatch.setitem(sys.modules, "tifffile", None)
    assert "pip install tifffile imagecodecs" in says("fit", *DEEP, expect=2)
    assert "pip install tifffile imagecodecs" in says("data", "check", "cells", *ONE_WORKER, expect=2)


def test_resizing_keeps_three_pages_of_8_bits(says):
    planes = np.broadcast_to(np.uint8([10, 20, 30])[:, None, None], (3, 12, 20))
    folders([tiff(planes, imagej=True, metadata={"axes": "CYX"})] * 2)
    says("data", "shard", "cells", "half", "--resize", 6, *ONE_WORKER)
    assert np.array_equal(pixels_in(open_source("half"))[0], np.full((6, 10, 3), [10, 20, 30]))


def test_without_the_extra_a_deep_tiff_is_still_resized_in_8_bits(says, monkeypatch):
    folders([tiff(np.full((12, 20), 7 << 8, np.uint16))] * 2)
    monkeypatch.setitem(sys.modules, "tifffile", None)
    assert "more than 8 bits" in says("data", "shard", "cells", "half", "--resize", 6, *ONE_WORKER)
    assert np.array_equal(open_source("half").picture(0).whole(), np.full((6, 10), 7))


def test_a_campaign_checks_a_fine_tune_with_its_parents_channels(says):
    folders([FILES["contiguous"][0]] * 10)
    shared = {"data.train": "cells", "data.global_batch_size": 4, "trainer.max_steps": 2}
    parent = {"model.arch": "test_vit", "data.image_size": 32, "data.value_range": "auto"}
    runs = [{"name": "a", "overrides": shared | parent}, {"name": "b", "from": "a", "overrides": shared}]
    Path("t.yaml").write_text(json.dumps({"site": "local", "gpu_budget": 1, "defaults": {"gpus": 0}, "runs": runs}))
    assert "Set data.value_range" not in says("campaign", "check", "t.yaml")
