"""As in test_fuzz.py, for lists of labels, label files, and the short texts that people type."""

import csv
import io
import json
from pathlib import Path
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pretrain.augment.randaugment import RandAugment
from pretrain.data.files.braces import expand_braces
from pretrain.data.labels.text import list_cell, names_in
from pretrain.data.opening import open_source
from pretrain.data.shards import ShardSource
from pretrain.data.sources.imagenet import ImageNetValidation
from pretrain.errors import InputError
from pretrain.formulas.csv_classes import read_maps
from pretrain.settings.yaml_text import dump_yaml
from tests.data.mutations import fuzz, mutated, reshaped
from tests.samples import write_tar

pytestmark = pytest.mark.usefixtures("_unsynced")
SIGNS = [*"[]{}()\"',;| \t\r\n\\.-0²猫", "c(", "np.str_(", "-1", "1.0", "#N/A", ".."]
WORDS = [sign.encode() for sign in SIGNS]
TRUTH = [["cat", "dog"], ["cat"], [], ["bird", "cat", "dog"], ["dog"], ["bird", "cat"]]


def typed(text, draws, words=WORDS):
    return mutated(text.encode(), draws, words).decode(errors="replace").replace("\0", "")


def classes_of(source):
    """Of each image. All ways to ask for them must agree."""
    sets = [list(source.label_set(at)) for at in range(len(source))]
    assert all(each == sorted(set(each)) and min(each, default=0) >= 0 for each in sets)
    counts = np.bincount(np.array([label for each in sets for label in each], int), minlength=len(source.classes))
    assert source.class_counts().tolist() == counts.tolist()
    assert len(set(source.classes)) == len(source.classes) == len(counts)
    assert source.fingerprint()
    return [sorted(source.classes[label] for label in each) for each in sets]


def test_a_table_of_several_labels_is_refused_or_keeps_every_untouched_row():
    for at in range(len(TRUTH)):
        Path(f"{at}.png").touch()

    def case(draws):
        names = ["".join(draws.choices(SIGNS, k=3)).strip() or "a" for _ in range(draws.randrange(4))]
        assert names_in(list_cell(names), ",") == names
        spell, classes = draws.choice([str, json.dumps, "|".join, None]), ["bird", "cat", "dog"]
        cells = [[spell(each)] if spell else [int(name in each) for name in classes] for each in TRUTH]
        rows = [[f"{at}.png", f"p{at // 2}", *each] for at, each in enumerate(cells)]
        csv.writer(text := io.StringIO()).writerows([["path", "patient", *(["tags"] if spell else classes)], *rows])
        options = {"label_separator": "|"} if spell else {"label_columns": "bird..", "minus_one": draws.choice([0, 1])}
        if is_mistyped := not spell and draws.random() < 0.3:
            options["label_columns"] = typed("bird..cat,5", draws)
        Path("t.csv").write_bytes(content := mutated(text.getvalue().encode(), draws, WORDS))
        source = open_source({"table": "t.csv", "group_column": "patient", **options})
        found = dict(zip(map(source.name_of, range(len(source))), classes_of(source), strict=True))
        heading, *lines = text.getvalue().encode().splitlines(keepends=True)
        for at, line in enumerate(lines if content.startswith(heading) and not is_mistyped else []):
            if b"\n" + line in content and content.count(b"%d.png" % at) == 1:
                assert found.get(f"./{at}.png") == TRUTH[at], content

    fuzz(case)


def test_a_shards_labels_are_refused_or_leave_the_other_samples_as_they_are():
    def case(draws):
        ending, spell = draws.choice([("json", lambda each: {"labels": each}), ("json", list), ("cls", list)])
        labels = [spell(each) for each in ([0, 2], [2], [1, 2, 3])]
        texts = [json.dumps(each).encode() for each in labels]
        is_json = draws.random() < 0.5
        texts[1] = json.dumps(reshaped(labels[1], draws)).encode() if is_json else mutated(texts[1], draws, WORDS)
        members = {f"{at}.{kind}": text for at, text in enumerate(texts) for kind in (ending, "png")}
        Path("a.tar").unlink(missing_ok=True)
        Path(".pretrain-index/a.tar.v1").unlink(missing_ok=True)
        source = ShardSource([write_tar(Path("a.tar"), members)])
        assert classes_of(source)[::2] == [["0", "2"], ["1", "2", "3"]]

    fuzz(case)


def test_a_manifest_of_any_shape_is_refused_or_leaves_the_samples_as_they_are():
    Path("set").mkdir()
    write_tar(Path("set/train-0.tar"), {"a.png": b"x", "a.cls": b"1", "a.json": b'{"coarse": 1}'})
    split = {"filenames": ["train-0.tar"], "shard_lengths": [1], "num_samples": 1}
    ours = {"pretrain": {"classes": ["ant", "bee"], "made_from": "x", "left_out": ["y"]}}
    sound = {"pretrain": {"format": 2}, "splits": {"train": split | ours, "coarse": split | {"alt_label": "coarse"}}}

    def case(draws):
        name, dump = draws.choice([("_info.json", json.dumps), ("info.json", json.dumps), ("info.yaml", dump_yaml)])
        (path := Path("set", name)).write_text(dump(reshaped(sound, draws)))
        try:
            source = open_source("set", "data.train")
        finally:
            path.unlink()
        assert (len(source), source.label(0), type(source.classes[1])) == (1, 1, str)

    fuzz(case)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["_info.json", "info.yaml"])
def test_a_manifest_that_windows_saved_is_read(name, encoding):
    shard = write_tar(Path("a.tar"), {"a.png": b"x", "a.cls": b"1"})
    split = {"filenames": ["a.tar"], "shard_lengths": [1], "pretrain": {"classes": ["猫", "möwe"]}}
    text = json.dumps({"splits": {"train": split}}, indent=1, ensure_ascii=False)
    Path(name).write_text(text, encoding, newline="\r\n")
    assert ShardSource([shard]).classes == ["猫", "möwe"]


def test_parquet_columns_of_any_type_are_refused_or_give_sound_labels(monkeypatch):
    monkeypatch.setenv("PRETRAIN_CACHE", str(Path("cache").absolute()))
    kinds = [
        *([0, 1], [0, 1, 2, -1, None], [0.0, 1.0, np.nan], [0.5, 1e999], [True, False, None], [None], [2**62, -7]),
        *(["cat", "dog", ""], ["train", "val", None], ["cat|dog", "['cat']", "["], [b"\xff", b""], [{"path": 1}]),
        *([[0, 1], [2], [], None], [[0, 1], [1, 1]], [["cat"], ["dog", None]], [[]], [[[0]]], [[True, False]]),
    ]
    choices = {"label_column": "a", "label_separator": "|", "label_columns": "label..a", "minus_one": "1"}
    choices |= {"group_column": "a", "split_column": "split", "split_values": "val", "path_column": "a"}
    features = {"info": {"features": {"label": {"names": ["x", "y", "z"]}, "a": {"feature": {"names": ["p", "q"]}}}}}

    def case(draws):
        columns = {name: draws.choices(draws.choice(kinds), k=4) for name in ("label", "a", "split")}
        table = pa.table({"image": [b"0", b"1", b"2", b"3"], **dict([*columns.items()][: draws.randint(1, 3)])})
        if "a" in table.column_names and pa.types.is_string(table["a"].type) and draws.random() < 0.5:
            table = table.set_column(2, "a", table["a"].dictionary_encode())
        stated = draws.choice([{}, {"huggingface": json.dumps(reshaped(features, draws))}])
        Path("a.parquet").unlink(missing_ok=True)
        pq.write_table(table.replace_schema_metadata(stated), "a.parquet")
        options = dict(draws.sample([*choices.items()], draws.randrange(3)))
        source = open_source({"table": "a.parquet", **options}, "data.train", needs_labels=draws.random() < 0.8)
        assert not source.classes or len(classes_of(source)) == len(source)
        assert "path_column" in options or {*map(source.stored, range(len(source)))} <= {b"0", b"1", b"2", b"3"}

    fuzz(case)


def test_imagenets_label_files_are_refused_or_give_a_class_to_each_image():
    Path("val").mkdir()
    names = [f"ILSVRC2012_val_{number:08}" for number in (1, 2, 3)]
    for name in names:
        Path(f"val/{name}.JPEG").touch()
    kaggles = "ImageId,PredictionString\n" + "".join(f"{name},n0144076{at} 1 2 3 4\n" for at, name in enumerate(names))
    forms = ["490\n361\n171\n", "n01440764\n" * 3, "".join(f"{name}.JPEG 65\n" for name in names), kaggles]

    def case(draws):
        Path("labels.txt").write_bytes(mutated(draws.choice(forms).encode(), draws, [*WORDS, "٣".encode()]))
        assert [len(each) for each in classes_of(ImageNetValidation("val", "labels.txt"))] == [1] * 3

    fuzz(case)


def test_a_fractals_maps_are_refused_or_read_as_numpy_reads_them():
    sound = b"0.5,0,0,0.5,0,0,0.25\r\n0.5,0,0,0.5,1e-1,0,0.25\r\n-0.5,0.1,0,0.5,0,1,0.5\r\n"

    def case(draws):
        Path("a.csv").write_bytes(mutated(sound, draws, [*WORDS, b"nan", b"e", b"_"]))
        maps = read_maps(Path("a.csv"), 6)
        assert (maps.shape[1], np.isfinite(maps).all()) == (7, True)
        try:
            theirs = np.loadtxt("a.csv", delimiter=",", ndmin=2)
        except ValueError:
            return "read further than NumPy"
        assert np.array_equal(maps, theirs)
        return None

    fuzz(case)


def test_a_mistyped_pattern_is_refused_or_gives_names():
    def case(draws):
        names = expand_braces(typed("{train,val}-{000..012}.tar", draws))
        assert {type(name) for name in names} == {str}

    fuzz(case)


def test_a_mistyped_rand_augment_is_refused_or_can_be_applied():
    pixels, words = np.zeros((8, 8, 3), np.uint8), [b"-", b".", b"9", b"-mmax99", b"-t3a", b"-tweights", b"-p1"]
    RandAugment("rand-n100-p1", (0,), "random")(pixels, Random(0))  # compiles the kernels

    def case(draws):
        recipe = typed("rand-m9-n3-mstd0.5-mmax20-inc1", draws, words)
        assert RandAugment(recipe, (0,), "random")(pixels, draws).shape == pixels.shape

    fuzz(case)


def test_a_number_that_python_will_not_convert_is_refused():
    Path("0.png").touch()
    Path("t.csv").write_text("path,label\n0.png,cat\n")
    pq.write_table(pa.table({"image": [b"0"], "label": [0]}), "t.parquet")
    for table in ("t.csv", "t.parquet"):
        with pytest.raises(InputError, match="has no column 999"):
            open_source({"table": table, "label_column": "9" * 5000})
    with pytest.raises(InputError, match="cannot read 'n999"):
        RandAugment("rand-n" + "9" * 5000, (0,), "random")
