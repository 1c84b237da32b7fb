"""What holds for every family: names of classes, held-out images, and limits."""

import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

import numpy as np
import pytest
import yaml

from pretrain.data.opening import open_source
from pretrain.data.sources.formula import DrawnSource
from pretrain.errors import InputError
from pretrain.formulas import NAMED_FORMULAS, OFDB, OFDB3D, RCDB, ExFractalDB, Formula, FractalDB, VisualAtom
from pretrain.host import jit as compiled
from pretrain.host.paths import natural_order
from tests.commands import ROOT

MANUAL = (ROOT / "docs/formulas.md").read_text()


def small(name, **settings):
    return NAMED_FORMULAS[name](classes=4, **settings)


@pytest.mark.parametrize("name", [name for name in NAMED_FORMULAS if "-21k" in name])
def test_the_1k_set_is_the_start_of_the_21k_set(name):
    few, many = NAMED_FORMULAS[name.replace("-21k", "-1k")](), NAMED_FORMULAS[name]()
    assert (few.classes, many.classes, many.instances) == (1000, 21_000, 1 if "ofdb" in name else 1000)
    assert few.class_names() == many.class_names()[:1000]
    assert replace(many, classes=1000) == few


@pytest.mark.parametrize("family", [VisualAtom, ExFractalDB])
def test_an_image_depends_on_the_seed_and_not_on_the_size_of_the_set(family):
    image = family(classes=4).draw(3, 1)
    assert np.array_equal(family(first_class=3, classes=1, instances=2).draw(3, 1), image)
    assert not np.array_equal(family(classes=4, seed=1).draw(3, 1), image)


def test_classes_share_a_name_only_if_they_are_the_same():
    groups = [
        [VisualAtom(), VisualAtom(classes=5, instances=2, rings=[1, 200], noise=(0, 4)), VisualAtom(stroke=3, greys=9)],
        [VisualAtom(seed=1)],
        [VisualAtom(first_class=1)],
        [VisualAtom(rings=64), VisualAtom(rings=(64, 64)), NAMED_FORMULAS["visualatom-21k-v3"]()],
        [VisualAtom(amplitude=1), VisualAtom(amplitude=(1.0, 1.0))],
        [VisualAtom(per_instance=["vertices"]), VisualAtom(per_instance=["vertices", "centre"], vertices=(9, 99))],
        [VisualAtom(per_class=["centre"])],
        [RCDB(), RCDB(background=255)],
        [FractalDB(), FractalDB(maps=[2, 7], weights=[2]), OFDB(), OFDB(augmentation="none")],
        [FractalDB(fill_rate=0.1), OFDB(fill_rate=0.1)],
        [FractalDB(maps=3)],
        [ExFractalDB(), OFDB3D()],
        [ExFractalDB(variance=0.1)],
    ]
    names = [{formula.class_names()[0] for formula in group} for group in groups]
    assert [len(each) for each in names] == [1] * len(groups)
    assert len(set.union(*names)) == len(groups)


def test_class_names_never_change_and_suit_folders():
    names = VisualAtom(first_class=99_999, classes=2, rings=64, seed=-1).class_names()
    assert (
        names
        == sorted(names, key=natural_order)
        == ["99999-visualatom-d736a6ae-seed-1", "100000-visualatom-d736a6ae-seed-1"]
    )
    assert OFDB().class_names()[12] == "00012-fractaldb"


def seen_in_training(source, accesses):
    pictures = [source.picture(index) for index in range(len(source))]
    shown = [each.vary(Random(access)) if each.vary else each for each in pictures for access in range(accesses)]
    return {picture.whole().tobytes() for picture in shown}


@pytest.mark.parametrize(("name", "images"), [("", 60), ("-texture", 60), ("-3d", 12), ("-plain", 1)])
def test_one_instance_sets_are_fresh_at_each_access_and_never_show_a_held_out_image(name, images):
    source = DrawnSource(NAMED_FORMULAS[f"ofdb-1k{name}"](classes=1))
    trained, held_out = seen_in_training(source, 60), source.held_out(14)
    assert (len(source), len(trained)) == (1, images)
    assert seen_in_training(source, 2) <= trained
    assert len(seen_in_training(held_out, 2) - trained) == 14


@pytest.mark.parametrize("name", ["visualatom-1k", "rcdb-1k", "fractaldb-1k", "exfractaldb-1k"])
def test_held_out_images_are_no_training_images_even_flipped(name):
    source = DrawnSource(NAMED_FORMULAS[name](classes=1, instances=100 if name == "fractaldb-1k" else 25))
    held_out = source.held_out(4)
    images = [held_out.picture(index).whole() for index in range(4)]
    flipped = {image[::rows, ::columns].tobytes() for image in images for rows in (1, -1) for columns in (1, -1)}
    assert (held_out.classes, len(flipped - seen_in_training(source, 1))) == (source.classes, 16)


def test_labels_are_known_without_drawing(monkeypatch):
    source = DrawnSource(VisualAtom(first_class=5, classes=3, instances=9)).held_out(2)
    monkeypatch.setattr(VisualAtom, "draw_window", None)
    assert source.labels().tolist() == [source.label(index) for index in range(len(source))] == [0, 0, 1, 1, 2, 2]


def test_a_resumed_run_can_tell_all_named_sets_apart():
    names = [name for name in NAMED_FORMULAS if "-1k" in name and name != "visualatom-1k-instance-vertices"]  # is v5
    assert len({DrawnSource(small(name)).fingerprint() for name in names}) == len(names)


@pytest.mark.parametrize(
    ("family", "wrong"),
    [
        *[(VisualAtom, {"rings": value}) for value in ((5, 2), 10**9, (1, 2, 3))],
        *[(VisualAtom, {"noise": value}) for value in (float("nan"), (0, float("inf")), -1)],
        (VisualAtom, {"vertices": (0, 9)}),
        (VisualAtom, {"frequencies": 3}),
        (VisualAtom, {"stroke": 10}),
        (VisualAtom, {"greys": (0, 256)}),
        (VisualAtom, {"classes": 0}),
        (VisualAtom, {"classes": 10**12}),
        (VisualAtom, {"per_instance": ["vertexes"]}),
        (VisualAtom, {"per_class": ["rings"], "per_instance": ["rings"]}),
        (RCDB, {"per_instance": ["frequencies"]}),
        (FractalDB, {"points": 10**12}),
        (FractalDB, {"size": 10**6}),
        (FractalDB, {"fill_rate": 20}),
        (FractalDB, {"maps": (1, 7)}),
        (FractalDB, {"weights": [float("nan")]}),
        (FractalDB, {"patch": "dots"}),
        (OFDB, {"augmentation": "grey"}),
        (ExFractalDB, {"variance": 5}),
        (ExFractalDB, {"distance": (3, 2)}),
        (OFDB3D, {"azimuths": 0}),
    ],
)
def test_impossible_settings_are_refused_by_name(family, wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        family(**wrong)


def test_the_manual_lists_every_name_and_its_yaml_opens():
    assert [name for name in NAMED_FORMULAS if "-1k" in name and f"`{name}`" not in MANUAL] == []
    source = open_source(yaml.safe_load(re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1])["data"]["train"])
    assert len({source.formula.parameters_of(0, instance).rings for instance in range(9)}) > 1


def test_the_manuals_own_family_works_from_a_users_file(monkeypatch):
    Path("checks.py").write_text(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1])
    monkeypatch.setattr(sys, "path", list(sys.path))
    source = open_source({"class_path": "checks.Checks", "init_args": {"classes": 3, "instances": 2}})
    assert (source.classes[2], len(seen_in_training(source, 1))) == ("00002-checks", 6)
    assert np.array_equal(source.picture(5).window((1, 2, 30, 40)), source.picture(5).whole()[1:31, 2:42])


@dataclass
class Plain(Formula):
    grey: int = 0
    kind: str = "uint8"
    size = 4

    def draw(self, class_index, instance):
        return np.full((4, 4, 3), self.grey, self.kind)


class Secretive(Formula):
    def __init__(self, grey=0, **common):
        super().__init__(**common)
        self._pixels = np.full((512, 512), grey, np.uint8)

    def draw(self, class_index, instance):
        return self._pixels


@pytest.mark.parametrize("family", [Plain, Secretive])
def test_the_settings_of_a_users_family_name_its_classes(family):
    assert DrawnSource(family()).classes == DrawnSource(family(grey=0)).classes != DrawnSource(family(grey=1)).classes


def test_a_users_family_that_draws_no_image_is_told_so():
    with pytest.raises(InputError, match=r"Plain draws float64 of shape \(4, 4, 3\)"):
        DrawnSource(Plain(kind="float64"))
    with pytest.raises(InputError, match="Give it the method draw"):
        Formula()


def test_a_users_family_with_randomness_of_its_own_is_refused():
    class Restless(Formula):
        def draw(self, class_index, instance):
            return np.random.default_rng().integers(256, size=(512, 512), dtype=np.uint8)

    with pytest.raises(InputError, match=r"differently each time.*self\.draws"):
        DrawnSource(Restless())


def test_a_late_kernel_is_compiled_once_and_only_if_it_is_called(monkeypatch):
    compilations = []
    monkeypatch.setattr(compiled, "_compile", lambda function, _: compilations.append(function) or function)
    absolute = compiled.late_kernel()(abs)
    assert compilations == []
    assert (absolute(-1), absolute(-2), compilations) == (1, 2, [abs])
