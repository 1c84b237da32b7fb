"""The fractal families against their formulas, which are written out here in plain Python."""

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.transform import Rotation

from pretrain.formulas import OFDB, OFDB3D, ExFractalDB, FractalDB
from pretrain.formulas.chaos import dice, plot
from pretrain.formulas.fractaldb import fill_of, passes_previews

FLAT, SOLID = FractalDB(classes=20), ExFractalDB(classes=20)


def orbit(maps, points):
    """The points after the origin."""
    axes = 2 if maps.shape[1] == 7 else 3
    matrices, shifts = maps[:, : axes * axes].reshape(-1, axes, axes), maps[:, axes * axes : -1]
    trail = [np.zeros(axes)]
    for choice in np.searchsorted(maps[:, -1].cumsum(), dice(points) / 2**32):
        trail.append(matrices[choice] @ trail[-1] + shifts[choice])
    return np.array(trail[1:])


def cells(maps, points, size):
    """(row, column) of each point, with y downward."""
    trail = np.vstack([[0, 0], orbit(maps, points)[:-1]])
    return ((trail - trail.min(0)) / np.ptp(trail, axis=0) * (size - 12) + 6).astype(int)[:, ::-1]


def centred_cloud(maps):
    points = orbit(maps, 10_000)
    return 2 * (points - points.mean(0)) / np.ptp(points)


@pytest.mark.parametrize(("instance", "rows", "columns"), [(0, -1, 1), (1, 1, 1), (14, -1, -1), (1023, 1, -1)])
def test_points_lie_on_the_orbit_of_the_weighted_maps(instance, rows, columns):
    formula = FractalDB(classes=20, points=5000, patch="point")
    expected = np.zeros((362, 362), np.uint8)
    expected[*cells(formula.maps_of(2, instance), 5000, 362).T] = 127
    # A point on the very edge of a pixel may fall to either side.
    assert np.count_nonzero(formula.draw(2, instance) != expected[::rows, ::columns]) <= 4


def test_patches_look_as_if_each_point_stamped_a_random_one():
    stamped, covered, random = np.zeros((120, 120), bool), np.zeros((120, 120), bool), np.random.default_rng(0)
    for row, column in cells(FLAT.maps_of(1), 20_000, 120):
        block = slice(row - 1, row + 2), slice(column - 1, column + 2)
        stamped[block], covered[block] = (random.integers(1, 512) >> np.arange(9) & 1).reshape(3, 3), True
    formula = OFDB(classes=20, points=20_000, size=120)
    drawn = np.array([formula.draw(1, instance)[::-1] for instance in range(30)])
    assert set(np.unique(drawn)) == {0, 127}
    assert np.count_nonzero(drawn.any(0) != covered) <= 3
    ours = drawn[0] > 0
    assert ours.mean() == pytest.approx(stamped.mean(), rel=0.05)
    for axis in (0, 1):
        pairs = [(image & np.roll(image, 1, axis)).mean() for image in (ours, stamped)]
        assert pairs[0] == pytest.approx(pairs[1], rel=0.1)


def test_texture_covers_the_same_pixels_in_all_greys():
    texture = OFDB(classes=20, augmentation="texture").draw(1, 0)
    covered = np.any([OFDB(classes=20).draw(1, instance) for instance in range(25)], axis=0)
    assert not texture[~covered].any()
    assert stats.chisquare(np.bincount(texture[covered], minlength=256)).pvalue > 0.001


def test_about_a_quarter_of_an_unweighted_fractal_is_lit():
    assert np.mean([FLAT.draw(index, 0) > 0 for index in range(20)]) == pytest.approx(0.24, abs=0.03)


@pytest.mark.parametrize(("formula", "factors"), [(FLAT, (0.2, 0.6, 1.4, 1.8)), (SOLID, (0.9, 1.1))])
def test_instances_take_each_of_the_25_weights_equally_often(formula, factors):
    maps = formula.maps_of(0)
    weights = [tuple(np.round(formula.maps_of(0, instance)[1] / maps[1], 6)) for instance in range(1000)]
    ones = np.ones(maps.shape[1])
    changed = {tuple(np.where(np.arange(len(ones)) == at, by, 1)) for at in range(len(ones) - 1) for by in factors}
    assert set(weights) == changed | {tuple(ones)}
    assert {weights.count(weight) for weight in set(weights)} == {40}


@pytest.mark.parametrize(("formula", "axes"), [(FLAT, 2), (SOLID, 3)])
def test_candidates_are_uniform_maps_chosen_by_their_determinants(formula, axes):
    bits = np.random.PCG64(0)
    systems = np.concatenate([formula.search().candidates(bits) for _ in range(20)])
    used = systems[..., -1] > 0
    counts = np.bincount(used.sum(1) - 2)
    assert (len(counts), stats.chisquare(counts).pvalue > 0.001) == (6, True)
    assert stats.kstest(systems[used][:, :-1].ravel(), stats.uniform(-1, 2).cdf).pvalue > 0.001
    volumes = abs(np.linalg.det(systems[..., : axes * axes].reshape(-1, 7, axes, axes)))
    assert np.allclose(systems[..., -1], volumes / volumes.sum(1, keepdims=True))


def test_a_class_lights_a_fifth_of_the_canvas():
    lit = len(np.unique(cells(FLAT.maps_of(0), 100_000, 512) @ (512, 1))) / 512**2
    assert fill_of(FLAT.maps_of(0)) == pytest.approx(lit, abs=1e-4)
    assert min(map(fill_of, FLAT.systems)) >= 0.2


def test_previews_reject_most_candidates_and_none_that_fills_the_canvas():
    bits = np.random.PCG64(1)
    systems = np.concatenate([FLAT.search().candidates(bits) for _ in range(12)])
    fills, passes = np.array([(fill_of(maps) >= 0.2, passes_previews(maps, 0.2)) for maps in systems]).T
    assert fills.mean() == pytest.approx(0.022, abs=0.012)
    assert passes[fills].all()
    assert passes.mean() < 0.15


@pytest.mark.parametrize("scale", [0.0, 3.0, 1e200])
def test_an_orbit_that_stands_still_or_explodes_stays_on_the_canvas(scale):
    maps = np.array([[scale, 0, 0, scale, scale, scale, 1.0]])
    pixels, finite = plot(maps, dice(1000), 32, 6)
    assert (finite, pixels[6:27, 6:27].sum()) == (scale == 0, pixels.sum())
    assert pixels.any()


@pytest.mark.parametrize(("formula", "instance"), [(SOLID, 0), (SOLID, 17), (OFDB3D(classes=20), 5)])
def test_a_cloud_is_seen_in_perspective_through_45_degrees(formula, instance):
    assert centred_cloud(formula.maps_of(3)).var(0).min() > 0.05
    turn, distance = formula.camera_of(3, instance)
    x, y, z = turn @ centred_cloud(formula.maps_of(3, instance)).T
    places = np.floor(112 + 112 * np.array([-y, x]) / (distance - z) / np.tan(np.radians(22.5))).astype(int)
    expected = np.zeros((224, 224), np.uint8)
    expected[*places[:, ((places >= 0) & (places < 224)).all(0)]] = 255
    assert np.count_nonzero(formula.draw(3, instance) != expected) <= 2 < np.count_nonzero(expected)


def test_exfractaldb_is_seen_from_all_sides_alike():
    turns, distances = map(np.array, zip(*(SOLID.camera_of(0, instance) for instance in range(1000)), strict=True))
    assert np.allclose(Rotation.from_matrix(turns).as_matrix(), turns)
    for axis in range(3):  # on a sphere, each coordinate is uniform
        assert stats.kstest(turns[:, 2, axis], stats.uniform(-1, 2).cdf).pvalue > 0.001
    assert stats.kstest(distances, stats.uniform(2.5, 1).cdf).pvalue > 0.001


def test_3d_ofdb_has_12_azimuths_and_later_instances_lie_between_them():
    turns = Rotation.from_matrix([OFDB3D().camera_of(0, instance)[0] for instance in range(40)]).as_rotvec(degrees=True)
    assert np.allclose(turns[:, ::2], 0)
    sides = abs(turns[:, 1]) / 30
    assert np.allclose(sides[:12], [0, 1, 2, 3, 4, 5, 6, 5, 4, 3, 2, 1])
    assert abs(sides[12:] - sides[12:].round()).min() >= 0.25
