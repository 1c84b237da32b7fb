import tracemalloc
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pretrain.data.order import WINDOW_BLOCKS, SampleOrder, Shares, partner_of


@st.composite
def orders(draw):
    batch_size = draw(st.integers(1, 70))
    samples = draw(st.integers(batch_size, 1500))
    repeats, block = draw(st.integers(1, 4)), draw(st.sampled_from([1, 2, 7, 40, 5000]))
    return SampleOrder(samples, batch_size, samples // batch_size, draw(st.integers(0, 99)), repeats, block)


def batch(order, step):
    return order.indices(step, np.arange(order.batch_size))


@given(orders(), st.integers(0, 3))
def test_an_epoch_uses_an_image_in_one_step_at_most(order, epoch):
    batches = [batch(order, epoch * order.steps_per_epoch + step) for step in range(order.steps_per_epoch)]
    used = np.concatenate([np.unique(indices) for indices in batches])
    assert len(set(used)) == len(used)
    assert 0 <= used.min() <= used.max() < order.samples
    counts = np.unique(batches[0], return_counts=True)[1]
    assert counts.max() <= order.repeats
    assert (counts < order.repeats).sum() <= 2


@given(orders())
def test_repeats_of_an_image_are_never_partners(order):
    indices = batch(order, 3)
    for position in range(order.batch_size if order.batch_size > 1 else 0):
        assert indices[position] != indices[partner_of(position, order.batch_size)]


@given(st.integers(1, 300), st.integers(1, 17), st.integers(1, 64))
def test_shares_cover_the_batch_once_and_evenly(batch_size, ranks, most):
    shares = Shares(batch_size, ranks, most)
    parts = [shares.positions(rank, micro) for rank in range(ranks) for micro in range(shares.accumulation)]
    assert [position for part in parts for position in part] == list(range(batch_size))
    assert max(map(len, parts)) <= min(most, min(map(len, parts)) + 1)


@pytest.mark.parametrize("block", [1, 5])
def test_every_image_is_used_equally_often_although_epochs_have_a_remainder(block):
    order = SampleOrder(103, 40, 2, seed=0, samples_per_block=block)
    counts = np.bincount(np.concatenate([batch(order, step) for step in range(2000)]), minlength=103)
    assert counts.max() / counts.min() < 1.15
    assert stats.chisquare(np.bincount([batch(order, 2 * epoch)[0] for epoch in range(2000)])).pvalue > 0.001


def test_a_rank_reads_few_blocks_and_uses_them_up_while_batches_stay_mixed():
    order = SampleOrder(2_000_000, 1024, 1953, seed=0, samples_per_block=40)
    of_one_rank = np.concatenate([order.indices(step, np.arange(32)) for step in range(1000)])
    assert len(set(of_one_rank // 40)) < 1.15 * len(of_one_rank) / 40
    assert len(set(of_one_rank[: 32 * 10] // 40)) <= 4 * (WINDOW_BLOCKS + 2)
    classes_if_sorted = [len(set(batch(order, step) // 2000)) for step in range(20)]
    assert np.mean(classes_if_sorted) > 450  # a full shuffle gives 641 of the 1,000


@pytest.mark.parametrize("block", [1, 40])
def test_the_order_of_21_million_images_takes_no_memory(block):
    tracemalloc.start()
    batch(SampleOrder(21_000_000, 8192, 2563, seed=0, samples_per_block=block), 200_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


def test_the_order_never_changes():
    pinned = [zlib.crc32(batch(SampleOrder(99_999, 64, 1562, 42, 3, block), 5000)) for block in (1, 40)]
    assert pinned == [955489139, 1723774292]
