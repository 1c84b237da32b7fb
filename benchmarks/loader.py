"""One core, the DeiT recipe at 224 px and at 32, from the source to float batches with soft targets."""

import argparse
import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import torch

from benchmarks.images import mean_kilobytes, write_photos, write_rgb_pngs, write_thumbnails
from benchmarks.timing import ratio, take_turns, use_one_core
from benchmarks.timm_loop import deit_loader
from pretrain.augment.views import Views
from pretrain.data.batches import TrainingBatches
from pretrain.data.cache import ImageCache, PixelStore
from pretrain.data.files.jpeg_windows import library
from pretrain.data.loader import Loader
from pretrain.data.opening import open_source
from pretrain.data.order import SampleOrder, Shares
from pretrain.data.source import Source
from pretrain.data.sources.formula import DrawnSource
from pretrain.formulas import VisualAtom
from pretrain.host.memory import SharedFile
from pretrain.settings.data import DataSettings
from pretrain.training.datamodule import ImageData

BATCH, BATCHES_A_ROUND, ROUNDS = 64, 3, 31


def our_batches(source: Source, batch: int, size: int) -> Iterator:
    settings = DataSettings(image_size=size)
    order = SampleOrder(len(source), batch, len(source) // batch, seed=0)
    batches = TrainingBatches(source, Views(settings), order, Shares(batch, 1, batch), rank=0)
    data = ImageData(settings, len(source.classes), None, None)
    for each in Loader(batches, range(10**9), workers=0):
        yield data.transfer_batch_to_device(each, torch.device("cpu"), 0)


def after_an_epoch(folder: Path, holds_pixels: bool) -> Source:
    source, store = open_source(str(folder)), PixelStore(SharedFile.new().opened(), 2**31, room_bytes=2**33)
    source.node_cache = ImageCache(store, *store.begin("", [source]), holds_pixels, skips=library() is not None)
    for index in range(len(source)):
        source.node_cache.picture(source, index)
    return source


def in_each_state(title: str, folder: Path) -> dict[str, Source]:
    return {
        f"{title}, first epoch": open_source(str(folder)),
        f"{title}, later epochs": after_an_epoch(folder, holds_pixels=False),
        f"{title}, held in memory": after_an_epoch(folder, holds_pixels=True),
    }


def compare(
    sources: dict[str, Source],
    folder: Path,
    batches: int = BATCHES_A_ROUND,
    rounds: int = ROUNDS,
    clock: Callable[[], float] = time.perf_counter,
    batch: int = BATCH,
    size: int = 224,
) -> None:
    streams = {"timm": deit_loader(str(folder), batch, workers=0, size=size)[0]}
    streams |= {title: our_batches(source, batch, size) for title, source in sources.items()}
    for stream in streams.values():
        assert next(stream)[0].shape == (batch, 3, size, size)
    rivals = {
        name: lambda stream=stream: sum(1 for _ in itertools.islice(stream, batches))
        for name, stream in streams.items()
    }
    seconds = take_turns(rivals, rounds, clock)
    for title in sources:
        peer, ours = seconds["timm"], seconds[title]
        speeds = f"timm {batch * batches / median(peer):.0f}, pretrain {batch * batches / median(ours):.0f}"
        print(f"{title} ({mean_kilobytes(folder):.0f} kB a file): {speeds} images/s: {ratio(peer, ours)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="class folders of up to some thousand JPEGs of your own")
    parser.add_argument("--small", type=Path, help="class folders of JPEGs of 32 px, such as CIFAR's")
    given = parser.parse_args()
    use_one_core()
    with tempfile.TemporaryDirectory() as scratch:
        photos = given.photos or write_photos(Path(scratch, "photos"), 512)
        compare(in_each_state("photo JPEGs", photos), photos)
        small = given.small or write_thumbnails(Path(scratch, "small"), photos, times=8)
        compare(in_each_state("JPEGs of 32 px", small), small, batches=8, batch=128, size=32)
        formula = VisualAtom(classes=512, instances=1)
        pngs = write_rgb_pngs(Path(scratch, "pngs"), formula)
        compare({"VisualAtom, drawn against PNGs": DrawnSource(formula)}, pngs)


if __name__ == "__main__":
    main()
