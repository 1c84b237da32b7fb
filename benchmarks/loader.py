"""One core, the DeiT recipe at 224 px, from the source to float batches with soft targets."""

import argparse
import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import torch

from benchmarks.images import mean_kilobytes, write_photos, write_rgb_pngs
from benchmarks.timing import ratio, take_turns, use_one_core
from benchmarks.timm_loop import deit_loader
from pretrain.augment.views import Views
from pretrain.data.batches import TrainingBatches
from pretrain.data.loader import Loader
from pretrain.data.opening import open_source
from pretrain.data.order import SampleOrder, Shares
from pretrain.data.source import Source
from pretrain.data.sources.formula import DrawnSource
from pretrain.formulas import VisualAtom
from pretrain.settings.data import DataSettings
from pretrain.training.datamodule import ImageData

BATCH, BATCHES_A_ROUND, ROUNDS = 64, 3, 31


def our_batches(source: Source) -> Iterator:
    settings = DataSettings()
    order = SampleOrder(len(source), BATCH, len(source) // BATCH, seed=0)
    batches = TrainingBatches(source, Views(settings), order, Shares(BATCH, 1, BATCH), rank=0)
    data = ImageData(settings, len(source.classes), None, None)
    for batch in Loader(batches, range(10**9), workers=0):
        yield data.transfer_batch_to_device(batch, torch.device("cpu"), 0)


def compare(
    title: str,
    source: Source,
    folder: Path,
    batches: int = BATCHES_A_ROUND,
    rounds: int = ROUNDS,
    clock: Callable[[], float] = time.perf_counter,
) -> None:
    theirs = deit_loader(str(folder), BATCH, workers=0)[0]
    streams = {"timm": theirs, "pretrain": our_batches(source)}
    for stream in streams.values():
        assert next(stream)[0].shape == (BATCH, 3, 224, 224)
    rivals = {
        name: lambda stream=stream: sum(1 for _ in itertools.islice(stream, batches))
        for name, stream in streams.items()
    }
    seconds = take_turns(rivals, rounds, clock)
    speeds = ", ".join(f"{name} {BATCH * batches / median(each):.0f}" for name, each in seconds.items())
    print(
        f"{title} ({mean_kilobytes(folder):.0f} kB a file): {speeds} images/s: {ratio(*seconds.values())}", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="class folders of your own JPEGs")
    photos = parser.parse_args().photos
    use_one_core()
    with tempfile.TemporaryDirectory() as scratch:
        photos = photos or write_photos(Path(scratch, "photos"), 512)
        compare("photo JPEGs", open_source(str(photos)), photos)
        formula = VisualAtom(classes=512, instances=1)
        compare("VisualAtom, drawn against PNGs", DrawnSource(formula), write_rgb_pngs(Path(scratch, "pngs"), formula))


if __name__ == "__main__":
    main()
