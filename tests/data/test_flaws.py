"""Images that can be read, but lose what they hold; and HEIC without its plugin."""

import io
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from pretrain.cli.main import main
from pretrain.data import survey as surveying
from pretrain.data.files.decode import decode
from pretrain.data.files.flaws import flaws_of
from pretrain.data.opening import open_source
from tests.samples import encoded, numbered_images, write_folders

NOISE = np.random.default_rng(0).integers(0, 256, (5, 16, 16, 5), np.uint8)
GREY, RGB, FOUR = (np.ascontiguousarray(NOISE[0, ..., bands]) for bands in (0, slice(3), slice(4)))
CUT_OUT = np.dstack([RGB, np.where(GREY > 99, 255, 0).astype(np.uint8)])
FRAMES = {"save_all": True, "append_images": [Image.fromarray(~RGB)]}


def deep(pixels, bits):
    return pixels.astype(np.uint16) << (bits - 8)


def tiff(pixels, preview=None, **options):
    with tifffile.TiffWriter(file := io.BytesIO(), imagej=options.pop("imagej", False)) as writer:
        writer.write(pixels, **options)
        if preview is not None:
            writer.write(preview, subfiletype=1)
    return file.getvalue()


def by_opencv(ending, pixels):
    return cv2.imencode(ending, pixels)[1].tobytes()


FLAWED = {
    "at most 64 levels": [
        *(by_opencv(ending, deep(GREY, 12)) for ending in (".tif", ".png", ".pgm")),
        *(by_opencv(ending, deep(RGB, 12)) for ending in (".tif", ".png", ".ppm")),
        tiff(deep(GREY, 8)),
        tiff(deep(GREY, 14).astype(">u2")),
        tiff(deep(GREY, 12) + 32768),
    ],
    "only the upper 8": [
        *(by_opencv(ending, deep(RGB, 16)) for ending in (".tif", ".png", ".ppm")),
        b"P5 16 16 4095\n" + deep(GREY, 12).astype(">u2").tobytes(),
    ],
    "several pages": [
        tiff(NOISE[..., 0]),
        tiff(NOISE[..., 0], imagej=True, truncate=True),
        *(encoded(RGB, form, **FRAMES) for form in ("GIF", "PNG", "WEBP", "AVIF", "HEIF")),
    ],
    "taken for transparency": [
        tiff(FOUR),
        by_opencv(".tif", FOUR),
        encoded(FOUR),
        encoded(NOISE[0, ..., :2]),
        encoded(np.dstack([RGB, 0 * GREY])),
        encoded(np.dstack([RGB | 255, CUT_OUT[..., 3]])),
    ],
    "bands that are not read": [
        tiff(FOUR, photometric="rgb", extrasamples=[0]),
        tiff(NOISE[0], photometric="rgb", planarconfig="contig"),
    ],
    "misreads": [tiff(GREY.view(np.int8)), tiff(deep(RGB, 16).transpose(2, 0, 1), photometric="rgb")],
}
SOUND = [
    *(encoded(RGB, form) for form in ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF", "PPM", "AVIF", "HEIF")),
    encoded(GREY // 16),
    encoded(CUT_OUT),
    encoded(RGB, "MPO", **FRAMES),
    tiff(np.dstack([RGB, GREY | 255])),
    tiff(RGB, preview=RGB[::4, ::4]),
    tiff(GREY, imagej=True),
]


@pytest.mark.parametrize("words", FLAWED)
def test_each_flaw_is_told(words):
    found = [[words in flaw for flaw in flaws_of(file, decode(file, ""))] for file in FLAWED[words]]
    assert found == ([[True], [False, True]] if words == "misreads" else [[True]] * len(found))  # one has 16 bits too


def test_sound_images_have_none():
    assert [flaws_of(file, decode(file, "")) for file in SOUND] == [[]] * len(SOUND)


@pytest.mark.parametrize("command", ["check images", "shard images packed"])
def test_checking_and_packing_warn(command, capsys):
    write_folders(Path("images"), *numbered_images(6))
    Path("images/1/scan.tif").write_bytes(FLAWED["at most 64 levels"][0])
    assert main(["data", *command.split(), "--workers", "1"]) == 0
    output = capsys.readouterr().out
    assert "such as images/1/scan.tif, have more than 8 bits" in output
    assert "no bad file" not in output


def test_a_survey_reads_few_images_from_all_over_and_fewer_large_ones(monkeypatch):
    source = open_source(str(write_folders(Path("images"), *numbered_images(200, classes=4))))
    assert len(surveying.survey(source, "").checksums) == 128
    monkeypatch.setattr(surveying, "_MOST_PIXELS", 7 * 16)
    labels = [source.label(int(index)) for index in surveying.survey(source, "").checksums]
    assert (len(labels), set(labels)) == (8, {0, 1, 2, 3})


def test_without_its_plugin_heic_is_left_out_with_the_command_that_installs_it():
    write_folders(Path("images"), *numbered_images(6))
    for name in ("a.HEIC", "renamed.jpg"):
        Path("images/1", name).write_bytes(encoded(RGB, "HEIF"))
    assert len(open_source("images")) == 8
    code = """if True:
        import sys
        sys.modules["pillow_heif"] = None
        from pretrain.data.sources.folders import FolderSource
        source = FolderSource("images")
        print(len(source), source.notes)
        source.picture(4)"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.startswith("7 ")
    assert "1/a.HEIC" in done.stdout
    assert "pip install pillow-heif" in done.stdout
    assert "renamed.jpg: HEIC images are read only after" in done.stderr
