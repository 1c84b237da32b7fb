"""What one rank asks of a file system's metadata server, on shards of ImageNet-21k's shape.

The set is hard links to one shard of tiny images. An audit hook counts the opens of all processes, and /proc shows
their open files. Indexes count too.
"""

import io
import multiprocessing
import os
import re
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from PIL import Image

from pretrain.augment.views import Views
from pretrain.data.batches import TrainingBatches
from pretrain.data.loader import Loader
from pretrain.data.opening import open_source
from pretrain.data.order import SampleOrder, Shares
from pretrain.data.shards import index, reader
from pretrain.data.source import Source
from pretrain.settings.data import AugmentSettings, DataSettings

SHARDS, PER_SHARD, PER_BLOCK, BATCH = 6174, 2300, 32, 8192
LAYOUTS = [(ranks, workers) for ranks in (512, 64) for workers in (3, 16, 32)] + [(8, 16)]
IMAGES_A_LAYOUT = 160_000
_LOOKS = 10


class Load(NamedTuple):
    opens_an_image: float
    most_open_files: int
    worker_megabytes: float
    """Resident, with all that it shares."""


def write_set(folder: Path, shards: int, per_shard: int = PER_SHARD) -> None:
    """With its indexes. The shard is scanned only once."""
    Image.new("L", (4, 4)).save(image := io.BytesIO(), "PNG")
    with tarfile.open(first := folder / "train-000000.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
        for number in range(per_shard):
            for name, content in ((f"{number}.cls", b"%d" % number), (f"{number}.png", image.getvalue())):
                member = tarfile.TarInfo(name)
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    for number in range(1, shards):
        (folder / f"train-{number:06}.tar").hardlink_to(first)
    scan = index.scan_shard(first)
    with patch.object(index, "scan_shard", lambda *_: scan), patch("os.fsync"):
        open_source(str(folder))


def opened(folder: Path) -> Source:
    """Its blocks have as many images as those of photos."""
    with patch.object(reader, "BLOCK_BYTES", PER_BLOCK * 2048):
        return open_source(str(folder))


def counter_of_opens(folder: Path):
    """Forks inherit the hook."""
    opens, prefix = multiprocessing.get_context("fork").Value("q", 0), f"{folder}/"

    def count(event: str, arguments: tuple) -> None:
        if event == "open" and str(arguments[0]).startswith(prefix):
            with opens.get_lock():
                opens.value += 1

    sys.addaudithook(count)
    return opens


def open_files(folder: Path, pids: list[int]) -> int:
    count = 0
    for link in (entry.path for pid in pids for entry in os.scandir(f"/proc/{pid}/fd")):
        with suppress(FileNotFoundError):
            count += os.readlink(link).startswith(f"{folder}/")
    return count


def megabytes(pid: int) -> float:
    return int(re.findall(r"Rss:\s*(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[0]) / 1000


def load_of(folder: Path, batch: int, ranks: int, workers: int, images: int) -> Load:
    source, steps = opened(folder), images * ranks // batch
    assert source.samples_per_block == PER_BLOCK
    order = SampleOrder(len(source), batch, len(source) // batch, 0, 1, PER_BLOCK)
    views = Views(DataSettings(image_size=4, eval_crop=1, augment=AugmentSettings(enabled=False)))
    batches = TrainingBatches(source, views, order, Shares(batch, ranks, min(256, batch)), rank=0)
    others, opens, most_files, memory = set(multiprocessing.active_children()), counter_of_opens(folder), 0, 0.0
    loader = Loader(batches, range(steps * batches.shares.accumulation), workers)
    for number, _ in enumerate(loader, 1):
        if number % (len(loader) // _LOOKS) == 0 and number < len(loader):
            pids = [child.pid for child in set(multiprocessing.active_children()) - others]
            most_files = max(most_files, open_files(folder, [os.getpid(), *pids]))
            memory = max(map(megabytes, pids))
    return Load(opens.value / (steps * batch // ranks), most_files, memory)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_set(folder := Path(scratch), SHARDS)
        opens = counter_of_opens(folder)
        print(f"{len(opened(folder)):,} images in {SHARDS:,} shards; a rank's start opens {opens.value:,} files")
        for ranks, workers in LAYOUTS:
            load = load_of(folder, BATCH, ranks, workers, IMAGES_A_LAYOUT)
            print(
                f"one of {ranks} ranks, {workers} workers: {load.opens_an_image:.4f} opens an image, "
                f"{load.most_open_files:,} open files, {load.worker_megabytes:.0f} MB a worker",
                flush=True,
            )


if __name__ == "__main__":
    main()
