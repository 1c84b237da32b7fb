"""Parquet image sets, as `datasets`, the hub and pandas write them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pretrain.data import opening
from pretrain.data.opening import open_source, splits_of
from pretrain.data.source import NoLabelsError, class_of
from pretrain.data.sources.unlabelled import open_images
from pretrain.data.subset import split_off
from pretrain.errors import InputError, UnreadableImageError
from pretrain.jobs.staging import stage
from pretrain.settings.data import DataSettings
from pretrain.settings.schema import Settings
from tests.commands import TINY, fit, reached, start_fit, weight_gap
from tests.data.mutations import fuzz, mutated
from tests.data.test_table_options import first_flags, opened
from tests.samples import encoded, numbered_images, write_folders, write_idx

PNGS = [encoded(image) for image in numbered_images(64)[0]]
NAMES = ["owl", "cat", "dog"]


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, _unsynced):
    monkeypatch.setenv("PRETRAIN_CACHE", str(Path("cache").absolute()))


def write(path, rows=range(6), names=NAMES, options=None, **columns):
    """A column of None is left out."""
    usual = {"image": [{"bytes": PNGS[at], "path": f"{at}.png"} for at in rows], "label": [at % 3 for at in rows]}
    table = pa.table({name: cells for name, cells in (usual | columns).items() if cells is not None})
    features = {"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(
        table.replace_schema_metadata(names and {"huggingface": json.dumps(features)}), path, **options or {}
    )
    return path


def numbers(source):
    return [int(source.picture(at).whole()[0, 0]) for at in range(len(source))]


def classes(source):
    return [class_of(source, at) for at in range(len(source))]


def refusal(setting, key="data.train"):
    with pytest.raises(InputError) as caught:
        open_source(setting, key)
    return str(caught.value)


def test_what_datasets_writes_is_read_as_datasets_reads_it():
    import datasets
    from datasets import ClassLabel, Image, Sequence

    features = {"img": Image(), "coarse_label": ClassLabel(names=["b", "a"]), "fine_label": ClassLabel(names=NAMES)}
    features["tags"] = Sequence(ClassLabel(names=NAMES))
    columns = {"img": [{"bytes": each} for each in PNGS[:4]], "coarse_label": [0, 1, 1, 0], "fine_label": [2, 0, 1, 1]}
    theirs = datasets.Dataset.from_dict(columns | {"tags": [[2, 0], [], [1], [0, 1]]}, datasets.Features(features))
    theirs.to_parquet("a.parquet")
    source = opened("train", "--data.train", "a.parquet")
    assert (source.classes, source.labels().tolist()) == (NAMES, list(theirs["fine_label"]))
    assert all((source.picture(at).whole() == np.array(row["img"])).all() for at, row in enumerate(theirs))
    assert classes(opened("train", "--data.train", "a.parquet", *first_flags(source.notes[0]))) == list("baab")
    tagged = open_source({"table": "a.parquet", "label_column": "tags"})
    assert [*map(tagged.label_set, range(4))] == [sorted(each) for each in theirs["tags"]]
    theirs.save_to_disk("saved")
    assert "to_parquet" in refusal("saved")


def snapshot():
    write("hub/data/train-00000-of-00002-1f.parquet", range(6))
    write("hub/data/train-00001-of-00002-2e.parquet", range(6, 9))
    write("hub/data/validation-00000-of-00001.parquet", range(10, 13))
    write("hub/data/test-00000-of-00001.parquet", range(20, 22), label=[-1, -1])
    Path("hub/banner.png").write_bytes(PNGS[0])


def test_each_setting_takes_its_split_of_a_snapshot(says):
    snapshot()
    assert splits_of("hub") == ["train", "val", "test"]
    assert numbers(open_source("hub", "data.train")) == list(range(9))
    assert numbers(open_source("hub/data", "data.val")) == [10, 11, 12]
    assert numbers(open_images("hub", "predict.images")) == [20, 21]
    assert numbers(opened("test", "--data.train", "hub", "--data.test.split_values", "val")) == [10, 11, 12]
    assert open_source("hub", "data.train").name_of(7) == "row 1 of hub/data/train-00001-of-00002-2e.parquet (7.png)"
    with pytest.raises(NoLabelsError, match="can be predicted, but not scored"):
        open_source("hub", "data.test")
    assert "joins test and train" in open_source("hub/data/t*").notes[0]
    assert "owl (3), cat (3), dog (3)" in says("data", "check", "hub", "--workers", 1)
    says("data", "shard", "hub", "packed", "--workers", 1)
    packed = open_source("packed")
    assert dict(zip(numbers(packed), classes(packed), strict=True)) == {at: NAMES[at % 3] for at in range(9)}


def test_a_snapshot_that_is_not_whole_or_not_one_set_is_refused():
    snapshot()
    shutil.copytree("hub/data", "hub/large")
    assert "several train sets. Name the files that you mean: 'hub/data/train-*.parquet'" in refusal("hub")
    write("hub/large/train-00000-of-00001.parquet")
    assert "two versions" in refusal("hub/large")
    Path("hub/data/train-00001-of-00002-2e.parquet").unlink()
    assert "lacks train-00001-of-00002" in refusal("hub/data")
    assert "only a part of the set" in open_source("hub/data/train-*.parquet").notes[0]
    write("one/train/0000.parquet")
    assert "only training files" in refusal("one", "data.val")
    write("one/train/0001.parquet", names=NAMES[::-1])
    assert "differ in the column label" in refusal("one")


def test_a_folder_that_was_tried_during_its_download_is_read_after_it():
    Path("hub/data").mkdir(parents=True)
    refusal("hub")
    write("hub/data/train-00000-of-00001.parquet")
    assert len(open_source("hub")) == 6


def test_class_folders_with_a_parquet_file_stay_class_folders():
    write_folders(Path("set"), *numbered_images(6))
    write("set/metadata.parquet")
    assert open_source("set").kind().startswith("class folders")
    write_idx(Path("idx"), *numbered_images(5), "train")
    write("idx/results.parquet")
    assert len(open_source("idx")) == 5


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["b", "a", "b"], {}, ["b", "a", "b"]),
        (pa.array(["b", "a", "b"]).dictionary_encode(), {}, ["b", "a", "b"]),
        ([10.0, float("nan"), 2.0], {}, ["10", "2"]),
        ([1, -1, 1], {}, ["1", "-1", "1"]),
        ([0, -1, None], {}, ["0"]),
        ([["b", "a"], [], None], {}, ["a; b", ""]),
        ([[0.0, 1.0, 1.0], [1.0, 0.0, 0.0], [0.0, 0.0, 0.0]], {}, ["1; 2", "0", ""]),
        (["b|a", "", "a"], {"label_separator": "|"}, ["a; b", "", "a"]),
        ([True, False, None], {"label_columns": "label..hat", "minus_one": 0}, ["label", "hat", "hat"]),
    ],
)
def test_labels_without_a_class_label(cells, options, expected):
    source = open_source({"table": write("a.parquet", range(3), None, label=cells, hat=[-1, 1, 1]), **options})
    assert classes(source) == expected
    assert (len(expected) < 3) == any("left out" in note for note in source.notes)


def test_rows_without_a_label_are_left_out_only_where_labels_are_needed():
    write("a.parquet", range(4), label=[2, -1, None, 0])
    assert (numbers(source := open_source("a.parquet")), classes(source)) == ([0, 3], ["dog", "owl"])
    assert (numbers(source := open_source("a.parquet", needs_labels=False)), source.classes) == ([0, 1, 2, 3], ())
    assert "the label 3 in the column label" in refusal(write("b.parquet", range(2), label=[0, 3]))
    assert "fractions" in refusal(write("c.parquet", range(2), None, label=[0.5, 3]))


def test_columns_of_splits_and_groups_are_heeded():
    write("a.parquet", range(16), split=["train"] * 12 + ["test"] * 4, patient=[at // 3 for at in range(16)])
    assert numbers(open_source("a.parquet", "data.val")) == [12, 13, 14, 15]
    (warning,) = split_off(open_source("a.parquet"), 0.25)[1].notes
    held = split_off(open_source({"table": "a.parquet", "group_column": first_flags(warning)[1]}), 0.25)[1]
    assert (len(held), len({at // 3 for at in numbers(held)})) == (3, 1)
    assert "split_values" in refusal(write("b.parquet", fold=[0, 1, 2] * 2))
    assert numbers(open_source({"table": "b.parquet", "split_values": [0, 2]})) == [0, 2, 3, 5]


def test_a_column_is_one_of_splits_if_it_names_them():
    assert numbers(open_source(write("a.parquet", usage=["Training"] * 4 + ["PublicTest"] * 2))) == [0, 1, 2, 3]
    assert len(open_source(write("b.parquet", phase=["early", "late"] * 3))) == 6


def test_the_plan_names_a_group_that_is_in_two_files(says):
    write("hub/train.parquet", range(12), patient=list("abc") * 4)
    write("hub/test.parquet", range(12, 18), patient=list("cd") * 3)
    flags = [*TINY, "--data.train", "hub", "--data.train.group_column", "patient", "--data.val", "hub"]
    said = says("fit", *flags, "--data.test", "hub/test.parquet")
    assert "data.val shares groups of patient with data.train, which inflates its score: c\n" in said
    assert "data.test has no group_column" in said


def test_a_set_with_options_is_staged(tmp_path, monkeypatch):
    setting = {"table": str(tmp_path / "hub"), "label_column": "label"}
    write("hub/train.parquet")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("PRETRAIN_SCRATCH", str(scratch))
    assert next(stage(Settings(data=DataSettings(train=setting)), scratch)).startswith("staged")
    shutil.rmtree("hub")
    assert numbers(open_source(setting)) == [*range(6)]


def test_images_by_path_are_read_where_they_lie():
    Path("set/images").mkdir(parents=True)
    for at in range(6):
        Path(f"set/images/{at}.png").write_bytes(PNGS[at])
    source = open_source(write("set/data/a.parquet", image=[f"images/{at}.png" for at in range(6)]))
    assert (numbers(source), source.has_image_files) == (list(range(6)), True)
    write("b.parquet", image=[{"bytes": None, "path": f"/elsewhere/me/images/{at}.png"} for at in range(6)])
    assert "--data.train.root FOLDER" in refusal("b.parquet")
    assert numbers(open_source({"table": "b.parquet", "root": "set"})) == list(range(6))
    cells = [{"bytes": PNGS[9], "path": "set/images/0.png"}, {"bytes": None, "path": "set/images/1.png"}, None]
    mixed = open_source(write("c.parquet", range(3), image=cells))
    assert [mixed.stored(at) for at in range(2)] == [PNGS[9], PNGS[1]]
    with pytest.raises(UnreadableImageError, match=r"row 2 of c\.parquet: it is empty"):
        mixed.picture(2)


def test_the_copy_is_made_once_and_follows_its_file():
    first = open_source(write("a.parquet"))
    (copy,) = Path("cache/parquet").iterdir()
    inode = copy.stat().st_ino
    assert (len(open_source("a.parquet")), copy.stat().st_ino) == (6, inode)
    assert open_source(shutil.copy("a.parquet", "b.parquet")).fingerprint() == first.fingerprint()
    assert open_source(write("b.parquet", label=[0, 1, 2, 0, 2, 1])).fingerprint() != first.fingerprint()
    assert numbers(open_source(write("a.parquet", range(6, 12)))) == list(range(6, 12))
    with pytest.raises(InputError, match="it makes a new copy"):
        first.picture(0)


def test_faults_name_their_fix(says, monkeypatch):
    sound = Path(write("a.parquet")).read_bytes()
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
    for content, words in [(pointer, "git lfs pull"), (sound[:-9], "ends early"), (b"", "is empty")]:
        Path("b.parquet").write_bytes(content)
        assert words in says("data", "check", "b.parquet", expect=2)
    assert "Did you mean label?" in refusal({"table": "a.parquet", "label_column": "lable"})
    assert "no column of images" in refusal(write("c.parquet", image=None))
    repeated = pa.chunked_array([pa.array([bytes(1 << 20)])] * 80)
    assert "expands" in refusal(write("d.parquet", (), image=repeated, label=[0] * 80, options={"compression": "zstd"}))
    monkeypatch.setattr(opening, "find_spec", lambda _: None)
    assert "pip install pyarrow" in refusal("a.parquet")


def test_a_fuzzed_file_is_refused_or_read_as_pyarrow_reads_it():
    forms = [{"compression": "none"}, {"row_group_size": 2}, {"use_dictionary": False, "data_page_version": "2.0"}]
    sound = [Path(write("a.parquet", options=each)).read_bytes() for each in forms]
    sound.append(Path(write("a.parquet", label=[[0, 1], [], [2]] * 2, options={"store_schema": False})).read_bytes())

    def case(draws):
        content = draws.choice(sound)
        Path("a.parquet").unlink()
        Path("a.parquet").write_bytes(mutated(content, draws, [b"\0", b"\x15", b"\x19", b"\xff\xff\xff\x7f", b"PAR1"]))
        source = open_source("a.parquet")
        if not source.has_image_files and len(source) == 6:
            theirs = pq.ParquetFile("a.parquet", pre_buffer=False).read(use_threads=False)
            for at, cell in enumerate(theirs.column(0).to_pylist()):
                assert not (cell or {}).get("bytes") or source.stored(at) == cell["bytes"]
        classes(source)

    fuzz(case)


def test_a_fuzzed_copy_is_never_believed():
    open_source(write("a.parquet"))
    (copy,) = Path("cache/parquet").iterdir()
    sound = copy.read_bytes()

    def case(draws):
        copy.write_bytes(mutated(sound, draws))
        assert [*map(open_source("a.parquet").stored, range(6))] == PNGS[:6]

    fuzz(case)


@pytest.mark.thorough
def test_a_killed_run_resumes_to_the_same_weights_also_without_its_copy():
    flags = ["--data.train", write("a.parquet", range(64)), "--data.held_out_share", 0.25, "--data.num_workers", 1]
    flags += ["--data.global_batch_size", 8, "--trainer.max_steps", 60, "--checkpoint.every_steps", 5]
    fit("whole", *flags)
    start_fit("killed", *flags).until(reached("killed", 10)).kill_all()
    shutil.rmtree("cache/parquet")
    fit("killed", *flags)
    assert weight_gap("whole", "killed") == 0
