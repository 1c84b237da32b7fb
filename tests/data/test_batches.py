import multiprocessing
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pretrain.augment.views import Picture, Views
from pretrain.data import loader
from pretrain.data.batches import EvaluationBatches, TrainingBatches
from pretrain.data.order import SampleOrder, Shares
from pretrain.data.source import Source
from pretrain.errors import InputError
from pretrain.settings.data import AugmentSettings, DataSettings
from pretrain.training.datamodule import ImageData
from tests.commands import PRETRAIN, TINY


class Noise(Source):
    classes = tuple(map(str, range(100)))

    def __init__(self, colour_every=2):
        self.colour_every, self.reads = colour_every, 0

    def __len__(self):
        return 100

    def label(self, index):
        return index

    def picture(self, index):
        self.reads += 1
        shape = (20, 24) if (index + 1) % self.colour_every else (24, 20, 3)
        return Picture.of(np.random.default_rng(index).integers(0, 256, shape, np.uint8))


SETTINGS = DataSettings(image_size=16, augment=AugmentSettings(erase_prob=0.5))
DATA = ImageData(SETTINGS, 100, None, None)


def batches(batch_size, ranks=1, most=99, rank=0, repeats=1, source=None):
    order = SampleOrder(100, batch_size, 100 // batch_size, seed=1, repeats=repeats)
    return TrainingBatches(source or Noise(), Views(SETTINGS), order, Shares(batch_size, ranks, most), rank)


def global_batch(batch_size, ranks, most, repeats):
    accumulation = Shares(batch_size, ranks, most).accumulation
    parts = [
        DATA.transfer_batch_to_device(batches(batch_size, ranks, most, rank, repeats)[number], torch.device("cpu"), 0)
        for rank in range(ranks)
        for number in range(7 * accumulation, 8 * accumulation)
    ]
    assert sum(part.loss_weight * len(part.images) for part in parts) == pytest.approx(len(parts))
    return [torch.cat([part[field] for part in parts if part.loss_weight]) for field in (0, 1)]


@given(st.integers(2, 13), st.integers(1, 5), st.integers(1, 6), st.integers(1, 3))
def test_a_step_has_the_same_images_and_targets_on_every_layout(batch_size, ranks, most, repeats):
    cut, whole = global_batch(batch_size, ranks, most, repeats), global_batch(batch_size, 1, 99, repeats)
    torch.testing.assert_close(cut, whole, rtol=0, atol=1e-6)


def test_repeats_are_read_once_and_augmented_apart():
    source = Noise()
    batch = batches(12, repeats=3, source=source)[0]
    assert (source.reads, len(set(batch.indices)), len(batch.pixels.unique(dim=0))) == (4, 4, 12)


def test_grey_batches_stay_uint8_with_one_channel():
    pixels = batches(8, source=Noise(colour_every=1000))[0].pixels
    assert (pixels.dtype, pixels.shape) == (torch.uint8, (8, 1, 16, 16))


def test_a_skipped_stretch_shifts_only_the_steps_after_it():
    plain = batches(8)
    skipping = replace(plain, skipped=[(3, 5)])
    assert torch.equal(skipping[2].pixels, plain[2].pixels)
    assert torch.equal(skipping[3].pixels, plain[8].pixels)


@given(st.integers(1, 30), st.integers(1, 7), st.integers(1, 9))
def test_evaluation_has_each_image_once_and_as_many_batches_on_each_rank(samples, ranks, batch_size):
    dealt = [
        EvaluationBatches(Noise(), Views(SETTINGS), batch_size, samples, r, ranks, np.arange(100)) for r in range(ranks)
    ]
    made = [own[number] for own in dealt for number in range(len(dealt[0]))]
    pairs = [pair for batch in made for pair in zip(batch.places, batch.labels, strict=False)]
    assert sorted(pairs) == [(place, place) for place in range(samples)]


def test_workers_make_the_same_batches_in_the_same_order():
    alone, helped = (list(loader.Loader(batches(8), range(5, 12), workers)) for workers in (0, 3))
    assert len(helped) == 7
    assert all(torch.equal(a.pixels, b.pixels) and a.mixes == b.mixes for a, b in zip(alone, helped, strict=True))


def test_workers_leave_with_the_last_batch_though_nobody_asks_for_another():
    before, made = set(multiprocessing.active_children()), iter(loader.Loader(batches(8), range(2), workers=2))
    next(made)
    assert len(set(multiprocessing.active_children()) - before) == 2
    next(made)
    assert set(multiprocessing.active_children()) <= before


def test_too_little_shared_memory_is_refused():
    with pytest.raises(InputError, match="/dev/shm"):
        loader.check_shared_memory(10**15, workers=2)


def test_a_long_tmpdir_does_not_stall_the_workers(tmp_path, monkeypatch):
    (long := tmp_path / ("x" * 120)).mkdir()
    monkeypatch.setenv("TMPDIR", str(long))
    command = [*PRETRAIN, "fit", *TINY, "--run_dir", "run", "--data.num_workers", "1"]
    assert subprocess.run(command, timeout=120).returncode == 0
