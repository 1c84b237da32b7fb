"""The held-out part: groups stay on one side of it, and the tools can take either side."""

import csv
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.model_selection import StratifiedGroupKFold

from pretrain.data.balance import BalancedOrder
from pretrain.data.labels.groups import groups_to_hold_out
from pretrain.data.labels.sets import LabelSets
from pretrain.data.opening import open_source
from pretrain.data.order import SampleOrder
from pretrain.data.source import Source, checked
from pretrain.data.splits import training_parts
from pretrain.data.subset import split_off
from pretrain.errors import InputError
from tests.commands import fit, result
from tests.data.test_table_options import data_of, files_of, first_flags
from tests.samples import encoded, numbered_images

GROUPED = ["--data.train", "t.csv", "--data.held_out_share", "0.25", "--data.train.group_column", "patient"]


def write(rows, headings=("path", "label", "patient")):
    for at, image in enumerate(numbered_images(len(rows))[0]):
        Path(f"{at}.png").write_bytes(encoded(image))
    with open("t.csv", "w", newline="") as file:
        csv.writer(file).writerows([headings, *([f"{at}.png", *row] for at, row in enumerate(rows))])


def patients(classes=("cat", "dog")):
    write([[classes[at % len(classes)], f"p{at // 3}"] for at in range(48)])


def cut(*flags):
    return training_parts(data_of(*flags), lambda: None)[1:]


def numbers(source):
    return [int(Path(each).stem) for each in files_of(source)]


def random_set(seed):
    """Groups of unequal sizes, which lean to one of several unequal classes."""
    draws = np.random.default_rng(seed)
    count, classes = draws.choice([20, 60, 150]), draws.integers(2, 7)
    groups, shares = np.repeat(np.arange(count), draws.geometric(0.15, count)), draws.dirichlet([2] * classes)
    own, other = draws.choice(classes, count, p=shares)[groups], draws.choice(classes, len(groups), p=shares)
    return groups, np.unique(np.where(draws.random(len(groups)) < draws.choice([0.7, 1]), own, other), False, True)[1]


def one_each(labels):
    return LabelSets.of_sizes(np.ones(len(labels), int), labels)


@pytest.mark.filterwarnings("ignore:The least populated class")
def test_groups_stay_whole_and_the_shares_are_as_near_as_scikit_learns():
    errors = []
    for seed in range(12):
        groups, labels = random_set(seed)
        is_held = groups_to_hold_out(groups, one_each(labels), 0.2)
        assert not set(groups[is_held]) & set(groups[~is_held])
        assert set(labels[~is_held]) == set(labels)
        order = np.random.default_rng(seed).permutation(len(groups))
        assert (groups_to_hold_out(groups[order], one_each(labels[order]), 0.2) == is_held[order]).all()
        folds = [is_held, *(held for _, held in StratifiedGroupKFold(5).split(groups, labels, groups))]
        shares = [np.bincount(labels[each], minlength=labels.max() + 1) / np.bincount(labels) for each in folds]
        errors.append(np.abs(np.array(shares) - 0.2).mean(axis=1))
    assert np.mean(errors, axis=0).argmin() == 0


def test_the_cut_never_changes():
    """Runs that have begun depend on it."""
    groups, labels = np.arange(200) ** 2 // 700, np.arange(200) % 7 // 3
    assert np.unique(groups[groups_to_hold_out(groups, one_each(labels), 0.1)]).tolist() == [
        22,
        25,
        32,
        35,
        40,
        43,
        46,
        48,
        52,
        56,
    ]


def test_a_group_column_keeps_patients_together_and_its_lack_is_warned_of():
    patients()
    rest, held = cut(*GROUPED[:4])
    assert {at // 3 for at in numbers(rest)} & {at // 3 for at in numbers(held)}
    rest, held = cut(*GROUPED[:4], *first_flags(held.notes[0]))
    assert not {at // 3 for at in numbers(rest)} & {at // 3 for at in numbers(held)}
    assert sorted(numbers(rest) + numbers(held)) == list(range(48))
    assert (held.class_counts().tolist(), held.notes) == ([6, 6], [])


def test_a_class_of_one_group_is_trained_on_and_named():
    write([["owl" if at < 3 else "cat", at // 3] for at in range(36)])
    rest, held = cut(*GROUPED)
    assert rest.class_counts()[1] == 3
    assert "is held out, and so none is scored: owl" in held.notes[0]
    write([["cat", 1], ["cat", "1.0"], ["dog", 2], ["dog", 2]])
    with pytest.raises(InputError, match="each group in patient is needed for training"):
        cut(*GROUPED)


def test_several_labels_are_cut_with_groups_too():
    write([[["cat", "cat;dog", "", "dog"][at % 4], at // 2] for at in range(64)])
    _, held = cut(*GROUPED, "--data.train.label_separator", ";")
    assert (len(held), held.class_counts().tolist()) == (16, [8, 8])


def test_faults_in_groups_are_named():
    write([["cat", "a", "train"], ["dog", "b", "train"], ["cat", "b", "val"]], ("path", "label", "patient", "split"))
    (note,) = open_source({"table": "t.csv", "group_column": "patient"}, "data.train").notes
    assert note.endswith("1 group of the column patient also in another split, which inflates its score: b")
    write([["cat", "a"], ["dog", ""]])
    with pytest.raises(InputError, match=r"t\.csv:3 has no patient"):
        cut(*GROUPED)


def test_each_side_is_listed_rendered_and_packed(says):
    patients(("007", "=cat", "3.0x"))
    Path("c.yaml").write_text("data: {train: {table: t.csv, group_column: patient}, held_out_share: 0.25}")
    for name, part in zip(("trained", "held_out"), cut(*GROUPED), strict=True):
        assert "group_column patient" in says("data", "list", "c.yaml", f"{name}.csv", "--split", name)
        listed = open_source({"table": f"{name}.csv", "group_column": "patient"})
        assert (files_of(listed), listed.classes) == (files_of(part), part.classes)
        assert listed.labels().tolist() == part.labels().tolist()
        said = says("data", "shard", "c.yaml", "packed", "--split", name, "--workers", 1)
        assert "keep no" not in said
    assert '"\'=cat"' in Path("held_out.csv").read_text()
    packed = open_source("packed", "data.val")
    assert sorted(packed.picture(at).whole()[0, 0] for at in range(len(packed))) == numbers(part)
    flags = ["--group_column", "patient", "--workers", 1]
    assert "shards keep no patient" in says("data", "shard", "t.csv", "whole", *flags)
    says("data", "render", "t.csv", "out", *flags, "--held_out_share", 0.25, "--split", "held_out")
    rendered = open_source({"table": "out/labels.csv", "group_column": "patient"})
    assert [*map(rendered.groups.name, range(len(part)))] == [f"p{at // 3}" for at in numbers(part)]
    assert "there already" in says("data", "list", "c.yaml", "t.csv", expect=2)
    assert "--held_out_share" in says("data", "list", "t.csv", "a.csv", "--split", "held_out", expect=2)


@pytest.mark.thorough
def test_a_run_names_the_images_that_it_was_scored_on(says):
    patients()
    fit("run", *GROUPED, "--data.global_batch_size", 8, "--trainer.max_steps", 2)
    shutil.move("run", "moved")
    says("data", "list", "moved", "held.csv", "--split", "val")
    assert files_of(open_source("held.csv")) == files_of(cut(*GROUPED)[1])
    assert len(open_source("held.csv")) == result("moved")["val_samples"]
    again = ["--config", "moved/config.yaml", "--run_dir", "moved"]
    assert "the score is too high" not in says("validate", *again)
    for command in ("validate", "predict"):
        assert "images that they have seen" in says(command, *again, "--data.held_out_share", 0.5)
    patients(("dog", "cat"))
    assert "not what the run trained on" in says("data", "list", "moved", "b.csv", "--split", "held_out", expect=2)


def test_without_groups_the_cut_is_that_of_the_release():
    patients()
    assert numbers(split_off(open_source("t.csv"), 0.1)[1]) == [0, 2, 37, 47]


@pytest.mark.parametrize("flags", [[], ["--augment"]])
def test_a_preview_draws_as_the_run_does(says, flags):
    write([["owl" if at < 4 else "cat", at] for at in range(48)])
    data = "{train: t.csv, held_out_share: 0.25, balance: sample, global_batch_size: 6, image_size: 8}"
    Path("c.yaml").write_text(f"{{seed_everything: 5, data: {data}}}")
    said = says("data", "preview", "c.yaml", "a.png", "--count", 16, *flags)
    trained, _ = cut("--config", "c.yaml")
    order = BalancedOrder.of(SampleOrder(36, 6, 6, 5), trained)
    drawn = [numbers(trained)[at] for step in range(3) for at in order.indices(step, np.arange(6))][:16]
    assert [*map(int, re.findall(r"(\d+)\.png", said))] == drawn
    assert sum(at < 4 for at in drawn) == 8


class Tags(Source):
    classes = ("common", "rare", "never")
    picture = None

    def __len__(self):
        return 12

    def label_set(self, index):
        return [[0], [0], [1, 0], []][index % 4]


def test_a_users_source_needs_only_its_label_sets():
    source = checked(Tags())
    assert (source.is_multi_label, source.labels()[:4].tolist(), source.label_set(2)) == (True, [0, 0, 1, 0], [0, 1])
    assert [part.class_counts()[1] for part in split_off(source, 1 / 3)] == [2, 1]
