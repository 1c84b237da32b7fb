import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from scipy import stats

from pretrain.errors import InputError
from pretrain.formulas import NAMED_FORMULAS, VisualAtom
from pretrain.formulas.rings import NOISE, trace_rings

ATOM = VisualAtom()


@pytest.mark.parametrize("class_index", range(12))
def test_pixels_equal_pillows_lines(class_index):
    canvas = Image.new("L", (512, 512))
    for (xs, ys), grey in zip(*trace_rings(ATOM.rings_of(class_index, 3)), strict=True):
        ImageDraw.Draw(canvas).line(list(zip(xs.tolist(), ys.tolist(), strict=True)), fill=int(grey))
    assert np.array_equal(ATOM.draw(class_index, 3), canvas)


@given(st.integers(0, 999), st.integers(0, 511), st.integers(0, 511), st.data())
def test_a_window_is_that_part_of_the_whole(class_index, top, left, data):
    height, width = data.draw(st.integers(1, 512 - top)), data.draw(st.integers(1, 512 - left))
    whole = ATOM.draw(class_index, 0)[top : top + height, left : left + width]
    assert np.array_equal(ATOM.draw_window(class_index, 0, top, left, height, width), whole)


def test_pixels_never_change():
    assert [zlib.crc32(ATOM.draw(*drawing)) for drawing in ((0, 0), (7, 999), (20_999, 5))] == [
        2461737555,
        2591299965,
        3033859405,
    ]


def test_the_1k_set_is_the_start_of_the_21k_set():
    small, large = NAMED_FORMULAS["visualatom-1k"](), NAMED_FORMULAS["visualatom-21k"]()
    assert (small.classes, large.classes, large.instances) == (1000, 21_000, 1000)
    assert np.array_equal(small.draw(999, 1), large.draw(999, 1))
    assert not np.array_equal(small.draw(999, 1), VisualAtom(seed=1).draw(999, 1))


@pytest.mark.parametrize("class_index", range(8))
def test_rings_wave_at_the_frequencies_of_their_class(class_index):
    calm = VisualAtom(noise=(0, 0), stretch=(1, 1), rings=(40, 40), start_radius=(60, 60))
    atom, rings = calm.parameters_of(class_index), calm.rings_of(class_index, 0)
    angles = 2 * np.pi * np.arange(atom.vertices) / atom.vertices
    waves = sum(0.5 * np.sin(frequency * angles) for frequency in atom.frequencies)
    radius = 60 + 40 * (atom.spacing + waves)
    expected = np.stack([rings.x.mean() + radius * np.cos(angles), rings.y.mean() + radius * np.sin(angles)])
    assert np.abs(trace_rings(rings)[0][-1, :, :-1] - expected).max() < 1.001


def test_class_parameters_cover_their_ranges_evenly():
    atoms = [ATOM.parameters_of(index) for index in range(5000)]
    for atom in atoms:
        (atom.frequency_1, atom.frequency_2), (atom.stretch_x, atom.stretch_y) = atom.frequencies, atom.stretch
    for name, low, high in (
        ("vertices", 200, 1000),
        ("rings", 1, 200),
        ("start_radius", 10, 60),
        ("frequency_1", 0, 20),
    ):
        counts = np.bincount([getattr(atom, name) - low for atom in atoms])
        assert len(counts) == high - low + 1
        assert stats.chisquare(counts).pvalue > 0.001
    for name, low, width in (("noise", 0, 4), ("spacing", 0, 0.1), ("stretch_x", 1, 1), ("stretch_y", 1, 1)):
        assert stats.kstest([getattr(atom, name) for atom in atoms], stats.uniform(low, width).cdf).pvalue > 0.001
    assert {atom.frequency_1 for atom in atoms if atom.frequency_1 == atom.frequency_2} == {0}


def test_noise_has_the_published_moments():
    assert (NOISE.mean(), NOISE.std()) == pytest.approx((0, 0.329), abs=0.001)


@pytest.mark.parametrize("wrong", [{"rings": (5, 2)}, {"vertices": (0, 9)}, {"frequencies": (3, 3)}, {"classes": 0}])
def test_impossible_parameters_are_refused_by_name(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        VisualAtom(**wrong)
