"""A node's cache changes no pixel, and no image's being unreadable."""

import io
import os
import random
import re
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from pretrain.augment.boxes import Box
from pretrain.augment.views import Picture, Views
from pretrain.data import cache
from pretrain.data.batches import TrainingBatches
from pretrain.data.cache import ImageCache, PixelStore
from pretrain.data.depth import picture_for
from pretrain.data.files.decode import decode
from pretrain.data.files.jpeg_windows import library
from pretrain.data.opening import open_source
from pretrain.data.order import SampleOrder, Shares
from pretrain.data.source import Source, checked
from pretrain.errors import UnreadableImageError
from pretrain.host.memory import SharedFile, memory_now
from pretrain.settings.data import DataSettings
from tests.commands import require
from tests.data.mutations import fuzz, mutated
from tests.samples import encoded, numbered_images, photo, write_folders, write_shards

DATA = DataSettings(image_size=16)
SAMPLINGS = [getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{name}") for name in (411, 420, 422, 440, 444)]


@pytest.fixture
def store():
    require(library(), "a Pillow with libjpeg-turbo 3")
    file = SharedFile.new()
    yield PixelStore(file.opened(), spare_bytes=0, room_bytes=1 << 26)
    os.close(file.descriptor)


@pytest.fixture
def windows(monkeypatch):
    """The boxes that libjpeg was asked for, in images of any size."""
    boxes, real = [], cache.decode_window
    monkeypatch.setattr(cache, "decode_window", lambda *given: boxes.append(given[-1]) or real(*given))
    monkeypatch.setattr(cache, "_LEAST_PIXELS_TO_SKIP", 0)
    return boxes


def cached(source, store, holds, key="key"):
    source.node_cache = ImageCache(store, *store.begin(key, [source]), holds, skips=True)
    return source


def source_of(files, ending="jpg"):
    Path("d/0").mkdir(parents=True)
    for number, content in enumerate(files):
        Path(f"d/0/{number:05}.{ending}").write_bytes(content)
    return open_source("d")


def any_jpeg(draws):
    """Noise, in which each wrong neighbour shows."""
    height, width = (draws.randint(1, draws.choice([6, 40, 150])) for _ in "hw")
    pixels = np.frombuffer(draws.randbytes(height * width * 3), np.uint8).reshape(height, width, 3)
    if draws.random() < 0.25:
        exif = Image.Exif()
        exif[0x0112] = draws.choice([1, draws.randint(2, 8)])
        image = Image.fromarray(pixels).convert(draws.choice(["RGB", "L", "CMYK"]))
        return encoded(image, "JPEG", exif=exif.tobytes(), keep_rgb=draws.random() < 0.2)
    options = {
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR: draws.choice(SAMPLINGS),
        cv2.IMWRITE_JPEG_QUALITY: draws.randint(5, 100),
        cv2.IMWRITE_JPEG_PROGRESSIVE: int(draws.random() < 0.1),
        cv2.IMWRITE_JPEG_OPTIMIZE: draws.randint(0, 1),
        cv2.IMWRITE_JPEG_RST_INTERVAL: draws.choice([0, 0, 1, 7]),
    }
    pixels = pixels[..., 0] if draws.random() < 0.15 else pixels
    return cv2.imencode(".jpg", pixels, [number for pair in options.items() for number in pair])[1].tobytes()


def damaged(jpeg, draws):
    at = draws.randrange(len(jpeg))
    flipped = jpeg[:at] + bytes([jpeg[at] ^ 1 << draws.randrange(8)]) + jpeg[at + 1 :]
    return draws.choice([flipped, flipped, jpeg[:at], jpeg[:at] + b"\xff\xd9", jpeg[:at] + jpeg[at + 3 :]])


def any_box(height, width, draws):
    top, left = draws.randrange(height), draws.randrange(width)
    return Box(top, left, draws.randint(1, height - top), draws.randint(1, width - left))


@pytest.mark.parametrize("holds", [False, True])
def test_any_window_of_any_jpeg_is_that_of_the_whole_and_the_same_ones_are_unreadable(holds, store, windows, capfd):
    draws = random.Random(0)
    files = [any_jpeg(draws) for _ in range(500)]
    files += [damaged(each, draws) for each in files]
    source, unreadable = cached(source_of(files), store, holds), 0
    for index, content in enumerate(files):
        try:
            whole = decode(content, "")
        except UnreadableImageError as error:
            unreadable += 1
            for _ in range(2):
                with pytest.raises(UnreadableImageError, match=re.escape(f"{source.name_of(index)}{error}")):
                    picture_for(DATA, source, index)
            continue
        for _ in range(8):
            picture, box = picture_for(DATA, source, index), any_box(*whole.shape[:2], draws)
            assert (picture.height, picture.width) == whole.shape[:2]
            assert np.array_equal(picture.window(box), whole[box.slices]), (index, box)
    assert unreadable > 200
    assert len(windows) == 0 if holds else len(windows) > 2500
    assert not capfd.readouterr().err


def test_a_fuzzed_jpeg_is_unreadable_or_has_the_same_pixels_in_its_windows(store, windows, monkeypatch):
    """An error within libjpeg would end this process."""
    monkeypatch.setattr("pretrain.data.files.decode.MOST_PIXELS", 1_000_000)  # which fits into what `fuzz` allows
    source, keys = cached(source_of([b""]), store, holds=False), count()

    def case(draws):
        markers = [bytes([0xFF, kind]) for kind in b"\0\xc0\xc1\xc2\xc4\xd0\xd8\xd9\xda\xdb\xdc\xdd\xe1\xee\xff"]
        jpeg = any_jpeg(draws)
        jpeg = mutated(jpeg, draws, [*markers, b"\x11", b"\x22", b"\x41", b"\x14"], [(0, 260), (0, len(jpeg))])
        Path(source.name_of(0)).write_bytes(jpeg)
        whole = picture_for(DATA, cached(source, store, False, str(next(keys))), 0).whole()
        assert np.array_equal(whole, decode(jpeg, ""))
        for box in [any_box(*whole.shape[:2], draws) for _ in range(4)]:
            assert np.array_equal(picture_for(DATA, source, 0).window(box), whole[box.slices])

    fuzz(case)
    assert windows


def test_a_jpeg_that_is_damaged_after_its_first_use_is_unreadable(store):
    jpeg = encoded(photo(), "JPEG")
    source = cached(source_of([jpeg]), store, holds=False)
    picture_for(DATA, source, 0)
    Path(source.name_of(0)).write_bytes(jpeg[:-300] + b"\xff\xd9" + jpeg[-298:])
    with pytest.raises(UnreadableImageError, match="premature end"):
        picture_for(DATA, source, 0)


def test_many_windows_of_one_picture_take_two_decodes(store, windows):
    jpeg, draws = encoded(photo(), "JPEG"), random.Random(0)
    source, expected = cached(source_of([jpeg]), store, holds=False), np.asarray(Image.open(io.BytesIO(jpeg)))
    picture_for(DATA, source, 0)
    picture = picture_for(DATA, source, 0)
    for box in [any_box(224, 224, draws) for _ in range(10)]:
        assert np.array_equal(picture.window(box), expected[box.slices])
    assert len(windows) == 2


@pytest.mark.parametrize("write", [write_folders, lambda *given: write_shards(*given, per_shard=5)])
def test_a_held_set_gives_the_same_batches_without_its_files(write, store):
    root = write(Path("d"), *numbered_images(12))
    plain = TrainingBatches(open_source("d"), Views(DATA), SampleOrder(12, 12, 1, 0), Shares(12, 1, 12), rank=0)
    held = replace(plain, source=cached(open_source("d"), store, holds=True))
    expected = [plain[number].pixels for number in range(2)]
    assert held[0].pixels.equal(expected[0])
    for path in [*root.glob("*/*.png"), *root.glob("*.tar")]:
        os.truncate(path, 0)
    assert held[1].pixels.equal(expected[1])


class Stamps(Views):
    def random(self, picture, draws):
        picture.whole()[:] = len(picture.file or b"") % 251
        return super().random(picture, draws)


@pytest.mark.parametrize("holds", [False, True])
def test_a_users_views_may_write_into_the_picture_and_read_its_file(holds, store):
    source = source_of([encoded(photo(), "JPEG", quality=quality) for quality in (50, 90)])
    plain = TrainingBatches(source, Stamps(DATA), SampleOrder(2, 2, 1, 0), Shares(2, 1, 2), rank=0)
    held = replace(plain, source=cached(open_source("d"), store, holds))
    assert all(held[number].pixels.equal(plain[number].pixels) for number in range(2))


def test_a_users_source_may_be_a_frozen_dataclass():
    @dataclass(frozen=True)
    class Frozen(Source):
        classes = ()

        def __len__(self):
            return 1

        def picture(self, index):
            return Picture.of(photo())

    assert np.array_equal(picture_for(DATA, checked(Frozen()), 0).whole(), photo())


@pytest.mark.parametrize("dtype", ["<u2", ">i4", "float32"])
def test_deep_pixels_are_held_as_they_are(dtype, store):
    pixels, file = np.arange(7 * 9 * 2).reshape(7, 9, 2).astype(dtype), io.BytesIO()
    np.save(file, pixels)
    data = DataSettings(value_range=(0, 128), mean=(0, 0), std=(1, 1))
    source = cached(source_of([file.getvalue()], "npy"), store, holds=True)
    picture_for(data, source, 0)
    os.remove(source.name_of(0))
    assert np.array_equal(picture_for(data, source, 0).window(Box(2, 3, 4, 5)), pixels[2:6, 3:8] / 128)


@pytest.mark.parametrize(("limit", "held"), [({"room_bytes": 7 << 20}, 2), ({"spare_bytes": 1 << 60}, 5)])
def test_it_stops_growing_at_its_size_and_when_memory_is_short(limit, held, store):
    files = [encoded(np.full((1024, 1024, 3), level, np.uint8), "JPEG") for level in range(8)]
    source = cached(source_of(files), replace(store, **limit), holds=True)
    for _ in range(2):
        assert [picture_for(DATA, source, index).whole().max() for index in range(8)] == list(range(8))
    assert source.node_cache.lacking(np.arange(8)).tolist() == list(range(held, 8))


def test_another_key_empties_it(store):
    source = source_of([encoded(photo())], "png")
    picture_for(DATA, cached(source, store, holds=True), 0)
    assert len(cached(source, store, holds=True).node_cache.lacking(np.arange(1))) == 0
    assert len(cached(source, store, holds=True, key="other").node_cache.lacking(np.arange(1))) == 1
    assert os.fstat(store.descriptor).st_size < 10_000


@pytest.mark.parametrize(
    ("own", "job", "limit", "uses"),
    [
        ("0::/job/step", "job", "memory.max", "anon 300\nfile 600\nshmem 100"),
        ("4:memory:/job/step", "memory/job", "memory.limit_in_bytes", "rss 1\ntotal_rss 300\ntotal_shmem 100"),
    ],
)
def test_free_memory_is_what_a_jobs_limit_leaves_without_its_page_cache(own, job, limit, uses):
    files = {"proc/self/cgroup": own, "proc/meminfo": "MemFree: 1 kB\nMemAvailable:   8 kB"}
    files |= {f"sys/fs/cgroup/{job}/{name}": text for name, text in {limit: "1000", "memory.stat": uses}.items()}
    for name, text in (files | {f"sys/fs/cgroup/{job}/step/{limit}": "max"}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")
    assert memory_now(Path()) == (8192, 1000, 600)
