"""What training asks of the file system, and how well it mixes."""

import multiprocessing
import os
import pickle
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import shard_opens
from pretrain.augment.views import Views
from pretrain.data.batches import TrainingBatches
from pretrain.data.files import open_files
from pretrain.data.loader import Loader
from pretrain.data.opening import open_source
from pretrain.data.order import SampleOrder, Shares
from pretrain.data.shards import reader
from pretrain.data.tools.output import Output
from pretrain.data.tools.shard import shard
from pretrain.errors import InputError
from pretrain.settings.data import AugmentSettings, DataSettings
from tests.samples import encoded, numbered_images, write_idx, write_shards, write_tar

PLAIN = Views(DataSettings(image_size=4, eval_crop=1, augment=AugmentSettings(enabled=False)))


def loader_of(source, batch_size, ranks=1, rank=0, workers=0):
    steps = len(source) // batch_size
    order = SampleOrder(len(source), batch_size, steps, 0, 1, source.samples_per_block)
    batches = TrainingBatches(source, PLAIN, order, Shares(batch_size, ranks, batch_size), rank)
    return Loader(batches, range(steps), workers)


def epoch(*arguments, **options):
    return [batch for batch in loader_of(*arguments, **options) if batch.loss_weight]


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
    opens, cached, cold_reads, real_open, real_read = Counter(), set(), [], os.open, os.pread

    def read(file, size, at):
        """Only what the page cache lacks costs the file system a seek."""
        pages = {(file, page) for page in range(at // 512, (at + size - 1) // 512 + 1)}
        if not pages <= cached and os.readlink(f"/proc/self/fd/{file}").endswith(".tar"):
            cold_reads.append(size)
        cached.update(pages)
        return real_read(file, size, at)

    monkeypatch.setattr(os, "open", lambda path, *more: opens.update([path]) or real_open(path, *more))
    monkeypatch.setattr(os, "pread", read)
    assert len(epoch(source, 32)) == 32
    shards = list(tmp_path.glob("*.tar"))
    assert [opens[shard] for shard in shards] == [1] * 4
    assert len(cold_reads) == 1024 / 64
    assert 0.9 < sum(cold_reads) / sum(shard.stat().st_size for shard in shards) <= 1


def test_a_rank_opens_one_index_and_at_most_one_shard_a_block_whatever_its_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(open_files, "MOST_OPEN", 80)
    monkeypatch.setattr(open_files, "MOST_LENT", 16)
    shard_opens.write_set(tmp_path, shards=200, per_shard=128)
    opens = shard_opens.counter_of_opens(tmp_path)
    shard_opens.opened(tmp_path)
    assert opens.value == 2  # the index: for its summaries, and for its records
    load = shard_opens.load_of(tmp_path, batch=128, ranks=8, workers=4, images=3200)
    order = SampleOrder(200 * 128, 128, 200, 0, 1, 32)
    read = np.array([order.indices(step, np.arange(16)) for step in range(200)])
    assert len(np.unique(read // 128)) <= round(3200 * load.opens_an_image) <= len(np.unique(read // 32))
    assert load.most_open_files <= 80 + 16 + 6  # each of the six processes has the index


def test_a_shard_that_goes_away_is_named_through_the_workers_and_no_process_stays(tmp_path):
    source, before = (
        open_source(str(write_shards(tmp_path, *numbered_images(40), 10))),
        multiprocessing.active_children(),
    )
    (tmp_path / "part-002.tar").unlink()
    with pytest.raises(InputError, match=r"cannot open .*part-002\.tar: No such file"):
        epoch(source, 8, workers=2)
    assert set(multiprocessing.active_children()) <= set(before)


def test_the_death_of_the_process_that_opens_the_shards_is_an_error_and_no_hang(tmp_path, monkeypatch):
    source = open_source(str(write_shards(tmp_path, *numbered_images(40), 10)))
    monkeypatch.setattr(open_files.OpenFiles, "_serve", lambda *_: os._exit(1))
    with pytest.raises(ConnectionError, match="DataLoader worker"):
        epoch(source, 8, workers=2)


def test_a_source_that_has_open_shards_can_be_pickled(tmp_path):
    source = open_source(str(write_shards(tmp_path, *numbered_images(20), 10)))
    content, copy = source.stored(15), pickle.loads(pickle.dumps(source))
    del source
    assert copy.stored(15) == content


def test_packing_a_sorted_set_gives_batches_as_mixed_as_a_full_shuffle(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "BLOCK_BYTES", 32 * 2048)
    images, labels = np.zeros((2000, 4, 4), np.uint8), np.arange(2000) // 40
    shard(open_source(str(write_idx(tmp_path, images, labels))), Output(tmp_path / "packed", workers=1), "train", 500)
    packed = open_source("packed")
    assert (packed.is_sorted_by_class, packed.samples_per_block) == (False, 32)
    full_shuffle = 50 * (1 - (1 - 32 / 2000) ** 40)
    assert np.mean([len(set(batch.labels)) for batch in epoch(packed, 32)]) > 0.97 * full_shuffle
