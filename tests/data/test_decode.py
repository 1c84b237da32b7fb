import io
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from pretrain.augment.views import Picture, Views
from pretrain.data.files.decode import decode, plain_extension
from pretrain.data.files.flaws import flaws_of
from pretrain.draws import draws_for
from pretrain.errors import UnreadableImageError
from pretrain.settings.data import DataSettings
from tests.data.mutations import fuzz, mutated
from tests.samples import encoded, photo


@pytest.mark.parametrize(
    ("mode", "form"),
    [
        *[("RGB", form) for form in ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "HEIF")],
        *[(mode, "PNG") for mode in ("L", "LA", "P", "RGBA")],
        *[("L", "JPEG"), ("CMYK", "JPEG"), ("CMYK", "TIFF")],
    ],
)
def test_an_image_is_read_by_its_content(mode, form):
    rgb = Image.fromarray(photo((80, 60)))
    stored = rgb.quantize() if mode == "P" else rgb.convert(mode)
    expected = np.asarray(rgb.convert("L") if mode[0] == "L" else rgb)
    pixels = decode(encoded(stored, form), "a.JPEG")
    assert pixels.shape == expected.shape
    assert np.abs(pixels.astype(int) - expected).mean() < 8


@pytest.mark.parametrize("form", ["PNG", "TIFF"])
def test_16_bits_are_scaled_not_clipped(form):
    assert decode(encoded(np.uint16([[0, 32768, 65535]]), form), "").tolist() == [[0, 128, 255]]


def test_what_is_transparent_is_white():
    assert decode(encoded(np.uint8([[[0, 0, 0, 0], [0, 0, 0, 255]]])), "").tolist() == [[[255] * 3, [0] * 3]]


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_every_exif_orientation_is_turned_as_a_viewer_turns_it(form):
    for orientation in range(1, 9):
        exif, file = Image.Exif(), io.BytesIO()
        exif[0x0112] = orientation
        Image.fromarray(photo((48, 32))).save(file, form, exif=exif.tobytes())
        expected = np.asarray(ImageOps.exif_transpose(Image.open(file)))
        assert expected.shape[0] == (48 if orientation > 4 else 32)
        assert np.abs(decode(file.getvalue(), "").astype(int) - expected).mean() < 1


@pytest.mark.parametrize("content", [b"", b"<html>", "JPEG", "PNG", "WEBP", "BMP", "TIFF", "AVIF", "HEIF"])
def test_a_cut_or_foreign_file_is_refused_by_name(content):
    with pytest.raises(UnreadableImageError, match=r"^cat/1: \w"):
        decode(content if isinstance(content, bytes) else encoded(photo(), content)[:1500], "cat/1")


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        *[(mode, {"progressive": each}) for mode in ("RGB", "L", "CMYK") for each in (False, True)],
        ("RGB", {"keep_rgb": True}),
        ("CMYK", {"subsampling": 2}),
    ],
)
@pytest.mark.parametrize("junk", [b"", b"ab"], ids=["", "with bytes that libjpeg warns of"])
def test_a_cut_jpeg_is_refused_even_with_an_end_marker(mode, options, junk):
    whole = encoded(Image.fromarray(photo()).convert(mode), "JPEG", **options).replace(b"\xff\xdb", junk + b"\xff\xdb")
    expected = np.asarray(Image.open(io.BytesIO(whole)).convert("L" if mode == "L" else "RGB"))
    for trailer in (b"", whole):  # phones append a video or a depth map
        assert np.abs(decode(whole + trailer, "").astype(int) - expected).max() <= 1
    with pytest.raises(UnreadableImageError, match=r"premature end|ends early"):
        decode(whole[:-100] + b"\xff\xd9", "")


def test_a_jpeg_that_is_cut_at_a_restart_marker_is_refused():
    whole = encoded(photo(), "JPEG", restart_marker_rows=1)
    with pytest.raises(UnreadableImageError):
        decode(whole[: whole.rindex(b"\xff\xd3")] + b"\xff\xd9", "")


@pytest.mark.parametrize("side", [12_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(side):
    png, jpeg = encoded(photo((8, 8))), encoded(photo((8, 8)), "JPEG")
    header = b"IHDR" + struct.pack(">2I", side, side) + png[24:29]
    at = jpeg.index(b"\xff\xc0") + 5
    for content in (
        png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:],
        jpeg[:at] + struct.pack(">2H", side, side) + jpeg[at + 4 :],
    ):
        with pytest.raises(UnreadableImageError, match="over 128,000,000 pixels"):
            decode(content, "")


@pytest.mark.parametrize("shape", [(1, 1), (1, 20_000, 3), (20_000, 2)])
def test_a_dot_or_a_thread_gives_both_views_in_little_memory(shape):
    views, picture = Views(DataSettings()), Picture.of(np.full(shape, 7, np.uint8))
    assert views.random(picture, draws_for(0)).shape[:2] == (224, 224)
    tracemalloc.start()
    central = views.central(picture)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (central.shape[:2], set(central.flat)) == ((224, 224), {7})
    assert peak < 20e6


def test_a_fuzzed_image_is_read_or_counts_as_unreadable(monkeypatch):
    for limit in ("decode.MOST_PIXELS", "arrays.MOST_VALUES"):
        monkeypatch.setattr(f"pretrain.data.files.{limit}", 1_000_000)  # which fits into what `fuzz` allows
    image, exif = Image.fromarray(photo((24, 16))), Image.Exif()
    exif[0x0112] = 6
    files = [encoded(image, form, exif=exif.tobytes()) for form in ("JPEG", "PNG", "WEBP", "TIFF")]
    files += [encoded(image, form) for form in ("JPEG", "PNG", "WEBP", "BMP", "GIF", "PPM", "AVIF")]
    files += [encoded(image.convert("CMYK"), "JPEG"), encoded(image.convert("RGBA")), encoded(np.uint16(image)[..., 0])]

    def case(draws):
        content = mutated(draws.choice(files), draws, [b"\xff\xd9", b"\xff\xda", b"\xff\xe1", b"Exif\0\0", b"\0"])
        pixels = decode(content, "a")
        assert (pixels.dtype, pixels.shape[2:]) in ((np.uint8, ()), (np.uint8, (3,)))
        flaws_of(content, pixels)
        if plain_extension(content):  # `data shard` then keeps the file as it is, for any reader
            theirs = np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))
            assert theirs.shape[:2] == pixels.shape[:2]

    fuzz(case)
