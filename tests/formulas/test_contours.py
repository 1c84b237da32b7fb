"""VisualAtom, its variants and RCDB against their formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from scipy import stats

from pretrain.formulas import NAMED_FORMULAS, RCDB, VisualAtom
from pretrain.formulas.rings import NOISE, trace_rings
from pretrain.formulas.strokes import WIDEST_STROKE, draw_polygons
from pretrain.formulas.trigonometry import cos_and_sin

ATOM = VisualAtom()


def with_pillow(corners, greys, stroke=1, background=0, size=512):
    canvas = Image.new("L", (size, size), background)
    for (xs, ys), grey in zip(corners, greys, strict=True):
        ImageDraw.Draw(canvas).line(list(zip(xs.tolist(), ys.tolist(), strict=True)), int(grey), stroke)
    return np.asarray(canvas)


def samples(formula, name, count=2000):
    return np.array([getattr(formula.parameters_of(index), name) for index in range(count)])


@pytest.mark.parametrize(("formula", "background"), [(ATOM, 0), (RCDB(background=255), 255)])
def test_thin_lines_equal_pillows(formula, background):
    for class_index in range(12):
        expected = with_pillow(*trace_rings(formula.rings_of(class_index, 3)), background=background)
        assert np.array_equal(formula.draw(class_index, 3), expected)


@pytest.mark.parametrize("formula", [NAMED_FORMULAS["visualatom-1k-v3"](), RCDB(stroke=3)])
def test_3_px_lines_differ_from_pillows_in_under_1_pixel_of_2000(formula):
    for class_index in range(6):
        expected = with_pillow(*trace_rings(formula.rings_of(class_index, 3)), stroke=3)
        assert (formula.draw(class_index, 3) != expected).mean() < 1 / 2000


@given(
    st.lists(st.tuples(st.integers(-45, 110), st.integers(-45, 110)), min_size=3, max_size=12),
    st.sampled_from([1, 2, 3, WIDEST_STROKE]),
    st.tuples(*[st.integers(0, 31)] * 2, *[st.integers(1, 33)] * 2),
)
def test_any_polygon_is_cut_at_the_edges_of_any_window(points, stroke, window):
    corners, greys = np.array([*points, points[0]], np.int32).T[None].copy(), np.array([9], np.uint8)
    uncut = draw_polygons(corners + 60, greys, stroke, 0, 200, (0, 0, 200, 200))[60:, 60:]
    top, left, height, width = window
    cut = draw_polygons(corners, greys, stroke, 0, 200, window)
    assert np.array_equal(cut, uncut[top : top + height, left : left + width])


@given(st.integers(0, 999), st.integers(0, 511), st.integers(0, 511), st.data())
def test_a_window_is_that_part_of_the_whole(class_index, top, left, data):
    height, width = data.draw(st.integers(1, 512 - top)), data.draw(st.integers(1, 512 - left))
    whole = ATOM.draw(class_index, 0)[top : top + height, left : left + width]
    assert np.array_equal(ATOM.draw_window(class_index, 0, top, left, height, width), whole)


@pytest.mark.parametrize(
    ("name", "start", "step"),
    [("1k", (0, 0), (0.5, 0.5)), ("1k-v6", (5, 2.5), (1.5, 0.75)), ("1k-amplitude", (0, 0), (1, 1))],
)
def test_rings_wave_at_the_frequencies_of_their_class(name, start, step):
    calm = NAMED_FORMULAS[f"visualatom-{name}"](noise=0, rings=40, centre=(900, 1000))
    for class_index in range(8):
        atom = calm.parameters_of(class_index)
        angles = 2 * np.pi * np.arange(atom.vertices) / atom.vertices
        waves, outward = np.sin(np.outer(angles, atom.frequencies)), np.array([np.cos(angles), np.sin(angles)])
        radii = np.outer(atom.stretch, atom.start_radius + waves @ start) + 40 * (atom.spacing + waves @ step)
        traced = trace_rings(calm.rings_of(class_index, 0))[0][-1, :, :-1]
        assert np.abs(traced + 0.5 - np.array(atom.centre)[:, None] - radii * outward).max() < 0.501


@pytest.mark.parametrize(("family", "settings", "gain"), [(VisualAtom, {"amplitude": 0}, 3), (RCDB, {}, 6)])
def test_steps_have_the_mean_and_the_noise_of_the_formula(family, settings, gain):
    squares = family(vertices=4, rings=1000, noise=3, spacing=20, centre=500, **settings)
    corners = np.array([trace_rings(squares.rings_of(0, instance))[0] for instance in range(40)])
    steps = np.diff([corners[..., 0, 0], corners[..., 1, 1]])  # of the two corners that move along an axis
    truncation = 1 / 6
    assert steps.mean() == pytest.approx(23, abs=0.03)
    assert steps.var() - truncation == pytest.approx((0.329 * gain) ** 2, rel=0.02)


def test_class_parameters_cover_their_ranges_evenly():
    atoms = [vars(ATOM.parameters_of(index)) for index in range(5000)]
    drawn = {name: np.array([atom[name] for atom in atoms]) for name in atoms[0]}
    first, second = drawn["frequencies"].T
    wholes = (drawn["vertices"], 200, 1000), (drawn["rings"], 1, 200), (drawn["start_radius"], 10, 60), (first, 0, 20)
    for values, low, high in (*wholes, ((2 * drawn["centre"]).astype(int).ravel(), 0, 1024)):
        counts = np.bincount(values - low)
        assert len(counts) == high - low + 1
        assert stats.chisquare(counts).pvalue > 0.001
    for name, low, width in (("noise", 0, 4), ("spacing", 0, 0.1), ("stretch", 1, 1)):
        assert stats.kstest(drawn[name].ravel(), stats.uniform(low, width).cdf).pvalue > 0.001
    assert set(first[first == second]) == {0}


@pytest.mark.parametrize(
    ("variant", "name", "low", "high"),
    [
        ("v2", "frequencies", 0, 40),
        ("v2", "rings", 64, 64),
        ("v3", "rings", 64, 64),
        ("v4", "frequencies", 2, 20),
        ("v4", "stroke", 3, 3),
        ("v6", "noise", 1.5, 4.5),
        ("freq2-20", "frequencies", 2, 20),
        ("freq2-40", "frequencies", 2, 40),
        ("rings60-200", "rings", 60, 200),
    ],
)
def test_variants_reach_the_ends_of_their_ranges(variant, name, low, high):
    values = samples(NAMED_FORMULAS[f"visualatom-1k-{variant}"](), name, 600)
    assert (values.min(), values.max()) == pytest.approx((low, high), abs=0.05)


@pytest.mark.parametrize(("name", "darkest"), [("visualatom-1k", 0), ("visualatom-1k-v6", 1)])
def test_rings_take_all_greys_alike(name, darkest):
    formula = NAMED_FORMULAS[name](rings=1000, vertices=3)
    greys = np.concatenate([trace_rings(formula.rings_of(0, instance))[1] for instance in range(8)])
    assert (greys.min(), greys.max()) == (darkest, 255)
    assert stats.chisquare(np.bincount(greys)[darkest:]).pvalue > 0.001


@pytest.mark.parametrize(
    ("formula", "varying"),
    [
        (ATOM, {"centre"}),
        (NAMED_FORMULAS["visualatom-21k-v5"](), {"centre", "vertices"}),
        (NAMED_FORMULAS["visualatom-1k-instance-vertices"](), {"centre", "vertices"}),
        (NAMED_FORMULAS["visualatom-1k-instance-freq"](), {"centre", "frequencies"}),
        (VisualAtom(per_class=["centre"], stroke=(1, 3)), {"stroke"}),
        (RCDB(), {"centre", "start_radius", "stretch"}),
    ],
)
def test_only_parameters_per_instance_vary_within_a_class(formula, varying):
    drawn = [vars(formula.parameters_of(5, instance)) for instance in range(20)]
    assert {name for name in drawn[0] if len({each[name] for each in drawn}) > 1} == varying


def test_moving_a_parameter_to_the_instance_leaves_the_others():
    usual, moved = vars(ATOM.parameters_of(5, 1)), vars(VisualAtom(per_instance=["rings"]).parameters_of(5, 1))
    assert {name for name in usual if usual[name] != moved[name]} == {"rings"}


def test_rcdb_has_exponentially_fewer_classes_with_more_vertices():
    counts = np.bincount(samples(RCDB(), "vertices") - 3)
    shares = np.diff(stats.expon(scale=100).cdf(np.arange(3, 202)))
    assert stats.chisquare(counts, shares / shares.sum() * counts.sum()).pvalue > 0.001


def test_noise_has_the_published_moments():
    assert (NOISE.mean(), NOISE.std()) == pytest.approx((0, 0.329), abs=0.001)


def test_own_sine_and_cosine_are_numpys_to_the_last_bits():
    angles = np.concatenate([np.arange(4000) * (np.pi / 2), np.random.default_rng(0).uniform(0, 7000, 20_000)])
    assert np.allclose(cos_and_sin(angles), (np.cos(angles), np.sin(angles)), rtol=1e-15, atol=0)
