"""Several labels an image in a table: a list in a cell, or a column for each class."""

import csv
import json
import random
from pathlib import Path

import numpy as np
import pytest

from pretrain.data.labels.sets import LabelSets
from pretrain.data.opening import open_source
from pretrain.data.subset import split_off, subset
from pretrain.errors import InputError
from tests.data.test_table_options import IMAGE, first_flags, opened

CLASSES = ["bird", "cat", "dog"]
TRUTH = [["cat", "dog"], ["cat"], ["bird", "cat", "dog"], ["dog"], ["bird", "cat"], ["cat"], ["bird"], []]


def write(rows, name="t.csv", delimiter=","):
    for at in range(len(TRUTH)):
        Path(f"{at}.png").write_bytes(IMAGE)
    with open(name, "w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return name


def lists(spell, truth=TRUTH, **options):
    return write([["path", "tags"], *([f"{at}.png", spell(each)] for at, each in enumerate(truth))], **options)


def indicators(yes, no, **options):
    rows = ([f"{at}.png", 30 + at, *(yes if name in each else no for name in CLASSES)] for at, each in enumerate(TRUTH))
    return write([["path", "age", *CLASSES], *rows], **options)


def names(source):
    return [sorted(source.classes[label] for label in source.label_set(at)) for at in range(len(source))]


def table(**options):
    return open_source({"table": "t.csv", **options}, "data.train")


SPELLINGS = {
    "semicolons": (";".join, ";"),
    "spaced": (lambda each: " ; ".join([*each, *each[:1], ""]), "semicolon"),
    "bars": (lambda each: "|".join(reversed(each)), "|"),
    "planet": (" ".join, "space"),
    "commas": (", ".join, ","),
    "python": (repr, ","),
    "tuple": (lambda each: repr(tuple(each)), ","),
    "set": (lambda each: repr(set(each)), ";"),
    "json": (json.dumps, ","),
    "numpy": (lambda each: str(np.array(each)), ","),
    "numpy scalars": (lambda each: repr(list(np.array(each))), ","),
    "postgres": (lambda each: "{" + ",".join(each) + "}", ","),
}


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_lists_give_the_same_source_however_they_are_saved(spelling, delimiter):
    lists(";".join)
    clean = table(label_separator=";").fingerprint()
    spell, separator = SPELLINGS[spelling]
    lists(spell, delimiter=delimiter)
    source = table(label_separator=separator)
    assert source.is_multi_label
    assert names(source) == TRUTH
    assert source.fingerprint() == clean
    assert source.class_counts().tolist() == [3, 5, 3]
    assert source.labels().tolist() == [2, 1, 0, 2, 0, 1, 0, 1]
    assert source.notes == ["t.csv: taken as having none of the classes: 1 image"]


@pytest.mark.parametrize("spelling", ["semicolons", "bars", "planet", "commas", "python", "json"])
def test_lists_are_one_class_each_until_the_flag_in_the_warning_is_given(spelling):
    lists(SPELLINGS[spelling][0], TRUTH[:-1])
    as_before = table()
    assert len(as_before.classes) == 6
    assert not as_before.is_multi_label
    (warning,) = as_before.notes
    flags = first_flags(warning)
    assert names(opened("train", "--data.train", "t.csv", *flags)) == TRUTH[:-1]
    quiet = table(label_separator="none")
    assert not quiet.notes
    assert quiet.fingerprint() == as_before.fingerprint()


def test_names_with_commas_and_spaces_are_no_lists():
    kinds = ["tench, Tinca tinca", "goldfish, Carassius auratus", "golden retriever", "Labrador retriever", "cat"]
    lists(str, kinds)
    source = table()
    assert sorted(source.classes) == sorted(kinds)
    assert not source.notes
    lists(json.dumps, [kinds[:2], kinds[1:]])
    assert names(table(label_separator=",")) == [sorted(kinds[:2]), sorted(kinds[1:])]


def test_rows_of_one_image_add_up_and_vectors_are_no_lists():
    write([["path", "label"], *([f"{at}.png", name] for at, each in enumerate(TRUTH) for name in each or [""])])
    with pytest.raises(InputError, match="label_separator") as refusal:
        table()
    assert names(opened("train", "--data.train", "t.csv", *first_flags(str(refusal.value)))) == TRUTH
    lists(lambda each: [int(name in each) for name in CLASSES])
    assert names(table(label_separator=",")) == [[str(CLASSES.index(name)) for name in each] for each in TRUTH]


@pytest.mark.parametrize(("yes", "no"), [(1, 0), (1.0, 0.0), (True, False), ("1,0", "0,0"), ("x", ""), ("1.0", "")])
def test_a_column_for_each_class(yes, no):
    indicators(yes, no)
    with pytest.raises(InputError, match=r"--data.train.label_columns bird\.\.dog"):
        table()
    for given in ("bird..dog", "bird..", "3..5", "bird, cat,dog", CLASSES):
        source = table(label_columns=given)
        assert names(source) == TRUTH
        assert not any("the column cat" in note for note in source.notes)  # which is no split
        assert any("empty cell counts as 0, in 13" in note for note in source.notes) == (no == "")


@pytest.mark.parametrize(("encoding", "delimiter"), [("utf-8-sig", ";"), ("utf-16", "\t")])
@pytest.mark.parametrize("options", [{"label_separator": ";"}, {"label_columns": "bird..dog"}])
def test_labels_and_groups_are_read_as_excel_saves_them(encoding, delimiter, options):
    rows = [
        [f"p{at // 2}", f"{at}.png", ";".join(each), *(name in each for name in CLASSES)]
        for at, each in enumerate(TRUTH)
    ]
    path = Path(write([["patient", "path", "tags", *CLASSES], *rows], delimiter=delimiter))
    path.write_text(path.read_text(), encoding, newline="\r\n")
    source = table(group_column="patient", **options)
    assert names(source) == TRUTH
    assert [*map(source.groups.name, range(len(rows)))] == [row[0] for row in rows]


def test_an_open_end_of_a_range_is_the_last_column_also_if_headings_are_numbers():
    write([["path", "2", "4", "9"], *([f"{at}.png", 1, 0, 1] for at in range(len(TRUTH)))])
    assert table(label_columns="2..").classes == ["2", "4", "9"]


def test_minus_one_must_be_explained():
    indicators(1, -1)
    with pytest.raises(InputError, match=r"t.csv:2 has -1 in the column bird.*--data.train.minus_one 0"):
        table(label_columns="bird..")
    assert names(table(label_columns="bird..", minus_one=0)) == TRUTH
    indicators(-1.0, 0)
    assert names(table(label_columns="bird..", minus_one=1)) == TRUTH


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_columns": "age.."}, "t.csv:2 has 30 in the column age"),
        ({"label_columns": "..dog"}, "has its paths in the column path"),
        ({"label_columns": "dog..bird"}, r"Write bird\.\.dog"),
        ({"label_columns": "bird,cta"}, "no column cta"),
        ({"label_columns": ","}, "label_columns"),
        ({"label_columns": "bird..", "label_column": "age"}, "Give one"),
        ({"label_columns": "bird..", "minus_one": "no"}, "must be 0"),
        ({"label_separator": ";"}, "cannot tell which column has the labels"),
    ],
)
def test_faulty_options_are_named(options, message):
    indicators(1, 0)
    with pytest.raises(InputError, match=message):
        table(**options)


def test_other_tables_are_read_like_the_training_table():
    lists("|".join), lists("|".join, TRUTH[:2], name="val.csv"), write([["path"], ["1.png"]], "new.csv")
    flags = ["--data.train", "t.csv", "--data.train.label_separator", "|", "--data.test", "val.csv"]
    assert names(opened("test", *flags)) == TRUTH[:2]
    indicators(1, -1), indicators(1, -1, name="val.csv")
    flags[2:4] = ["--data.train.label_columns", "bird..dog", "--data.train.minus_one", "0"]
    assert names(opened("test", *flags)) == TRUTH
    assert not open_source({"table": "new.csv", "label_columns": "bird..dog"}, "predict.images").classes


def test_another_label_is_other_data():
    lists(";".join)
    before = table(label_separator=";").fingerprint()
    lists(";".join, [["dog"], *TRUTH[1:]])  # whose rarest class stays
    assert table(label_separator=";").fingerprint() != before


def test_parts_keep_every_label():
    lists(";".join)
    source = table(label_separator=";")
    for part in (*split_off(source, 0.3), subset(source, 2, seed=1)):
        assert part.is_multi_label
        assert len(part) < len(source)
        assert names(part) == [TRUTH[int(Path(part.name_of(at)).stem)] for at in range(len(part))]
    assert names(subset(source, None, classes=2)) == list(filter(None, ([n for n in e if n != "dog"] for e in TRUTH)))


@pytest.mark.parametrize("seed", range(20))
def test_label_sets_agree_with_plain_lists(seed):
    draw = random.Random(seed)
    raw = [draw.choices(range(7), k=draw.randrange(5)) for _ in range(draw.randrange(1, 30))]
    tidy, sets = [sorted(set(each)) for each in raw], LabelSets.of(raw).in_order()
    chosen = draw.choices(range(len(raw)), k=10)
    assert [sets.take(np.array(chosen))[at] for at in range(10)] == [tidy[at] for at in chosen]
    counts = [sum(label in each for each in tidy) for label in range(7)]
    assert sets.counts(7).tolist() == counts
    assert [counts[at] for at in sets.rarest(7)] == [min((counts[at] for at in e), default=max(counts)) for e in tidy]
