"""What training asks of the file system, and how well it mixes."""

import io
import os
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pretrain.augment.views import Views
from pretrain.data.batches import TrainingBatches
from pretrain.data.loader import Loader
from pretrain.data.opening import open_source
from pretrain.data.order import SampleOrder
from pretrain.data.shards import reader
from pretrain.data.shares import Shares
from pretrain.data.tools.output import Output
from pretrain.data.tools.shard import shard
from pretrain.settings.data import AugmentSettings, DataSettings
from tests.samples import encoded, numbered_images, write_idx, write_shards, write_tar

PLAIN = Views(DataSettings(image_size=4, eval_crop=1, augment=AugmentSettings(enabled=False)))


def epoch(source, batch_size, ranks=1, rank=0, workers=0):
    steps = len(source) // batch_size
    order = SampleOrder(len(source), batch_size, steps, 0, 1, source.samples_per_block)
    batches = TrainingBatches(source, PLAIN, order, Shares(batch_size, ranks, batch_size), rank)
    return [batch for batch in Loader(batches, range(steps), workers) if batch.loss_weight]


@settings(max_examples=25)
@given(st.lists(st.integers(1, 40), min_size=1, max_size=6), st.integers(1, 4), st.integers(0, 2), st.data())
def test_an_epoch_holds_each_sample_at_most_once_and_drops_less_than_a_batch(sizes, ranks, workers, data):
    images, samples = numbered_images(sum(sizes))[0], sum(sizes)
    batch_size = data.draw(st.integers(1, samples))
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "BLOCK_BYTES", data.draw(st.sampled_from([1, 10_000, 1 << 22])))
        for number, part in enumerate(np.split(np.arange(samples), np.cumsum(sizes)[:-1])):
            pairs = [((f"{at}.png", encoded(images[at])), (f"{at}.cls", b"%d" % at)) for at in part]
            write_tar(Path(folder, f"{number}.tar"), dict(each for pair in pairs for each in pair))
        source = open_source(folder)
        batches = [
            batch for rank in range(ranks) for batch in epoch(source, batch_size, ranks, rank, workers * (rank == 0))
        ]
    seen = [int(image[0, 0, 0]) for batch in batches for image in batch.pixels]
    assert seen == [label for batch in batches for label in batch.labels]
    assert samples - batch_size < len(set(seen)) == len(seen)


def test_an_epoch_opens_each_shard_once_and_reads_it_in_large_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "BLOCK_BYTES", 64 * 4096)
    images = np.zeros((1024, 4, 4), np.uint8)
    source = open_source(str(write_shards(tmp_path, images, [0, 1] * 512, 256)))
    opens, cached, cold_reads, real_open, real_read = Counter(), set(), [], io.open, os.pread

    def read(file, size, at):
        """Only what the page cache lacks costs the file system a seek."""
        pages = {(file, page) for page in range(at // 512, (at + size - 1) // 512 + 1)}
        if not pages <= cached:
            cold_reads.append(size)
        cached.update(pages)
        return real_read(file, size, at)

    monkeypatch.setattr(
        io, "open", lambda path, *more, **named: opens.update([path]) or real_open(path, *more, **named)
    )
    monkeypatch.setattr(os, "pread", read)
    assert len(epoch(source, 32)) == 32
    shards = list(tmp_path.glob("*.tar"))
    assert [opens[shard] for shard in shards] == [1] * 4
    assert len(cold_reads) == 1024 / 64
    assert 0.9 < sum(cold_reads) / sum(shard.stat().st_size for shard in shards) <= 1


def test_packing_a_sorted_set_gives_batches_as_mixed_as_a_full_shuffle(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "BLOCK_BYTES", 32 * 2048)
    images, labels = np.zeros((2000, 4, 4), np.uint8), np.arange(2000) // 40
    shard(open_source(str(write_idx(tmp_path, images, labels))), Output(tmp_path / "packed", workers=1), "train", 500)
    packed = open_source("packed")
    assert (packed.is_sorted_by_class, packed.samples_per_block) == (False, 32)
    full_shuffle = 50 * (1 - (1 - 32 / 2000) ** 40)
    assert np.mean([len(set(batch.labels)) for batch in epoch(packed, 32)]) > 0.97 * full_shuffle
