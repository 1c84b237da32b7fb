"""Where fractal classes come from: the search and its cache, or CSV files."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from pretrain.data.opening import open_source
from pretrain.data.sources.formula import DrawnSource
from pretrain.errors import InputError
from pretrain.formulas import OFDB, ExFractalDB, FractalDB, search

TRIANGLE = "0.5,0,0,0.5,0,0,0.25\n0.5,0,0,0.5,0.5,0,0.25\n0.5,0,0,0.5,0,0.5,0.5\n"


@pytest.fixture
def searched(tmp_path, monkeypatch):
    """An empty cache with 4 classes a file, and the classes that any process has searched."""
    monkeypatch.setenv("PRETRAIN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(search, "_CLASSES_A_FILE", 4)
    log, find = tmp_path / "searched", search.Search.find

    def logged(self, class_index):
        with log.open("a") as file:
            file.write(f"{class_index}\n")
        return find(self, class_index)

    monkeypatch.setattr(search.Search, "find", logged)
    return lambda: sorted(map(int, log.read_text().split()))


def test_a_class_depends_only_on_the_seed_and_its_index(searched):
    whole = FractalDB(classes=10).systems
    assert np.array_equal(FractalDB(first_class=3, classes=6).systems, whole[3:9])
    assert not np.array_equal(FractalDB(classes=1, seed=1).systems[0], whole[0])
    assert not np.array_equal(FractalDB(classes=1, maps=2).systems[0], whole[0])
    assert not np.array_equal(FractalDB(classes=4, fill_rate=0.01).systems, whole[:4])


def test_opening_a_source_searches_once_for_all_families_and_sizes_that_share_classes(searched):
    DrawnSource(FractalDB(classes=8))
    assert searched() == list(range(8))
    DrawnSource(OFDB(classes=12)).held_out(2).picture(23).whole()
    assert searched() == list(range(12))


def systems_of_a_rank(_):
    return ExFractalDB(classes=24).systems


def test_ranks_that_start_together_search_each_class_once(searched):
    ExFractalDB(first_class=24, classes=1).draw(24, 0)  # compiled once, for all
    with ProcessPoolExecutor(3, multiprocessing.get_context("fork")) as ranks:
        found = list(ranks.map(systems_of_a_rank, range(3)))
    assert all(np.array_equal(each, systems_of_a_rank(0)) for each in found)
    assert searched() == list(range(25))


@pytest.mark.parametrize("damage", [lambda _: b"", lambda content: content[:-60], lambda content: b"x" + content[1:]])
def test_a_damaged_cache_file_is_made_again(searched, damage):
    systems = FractalDB(classes=2).systems
    (path,) = Path(os.environ["PRETRAIN_CACHE"]).rglob("*.maps")
    path.write_bytes(damage(path.read_bytes()))
    assert np.array_equal(FractalDB(classes=2).systems, systems)
    assert searched() == [0, 0, 1, 1]


def test_another_format_of_the_cache_is_not_read(searched, monkeypatch):
    FractalDB(classes=1).draw(0, 0)
    monkeypatch.setattr(search, "FORMAT", search.FORMAT + 1)
    FractalDB(classes=1).draw(0, 0)
    assert searched() == [0, 0]


def test_a_search_without_hope_ends_with_the_setting_to_change(monkeypatch):
    monkeypatch.setattr(search, "_MOST_CANDIDATES", 128)
    with pytest.raises(InputError, match=r"variance of 0\.5\. Lower it"):
        DrawnSource(ExFractalDB(classes=1, variance=0.5))


def from_csv(family="FractalDB", **settings):
    arguments = {"csv_folder": "set", "classes": 1} | settings
    return open_source({"class_path": f"pretrain.formulas.{family}", "init_args": arguments})


def write(name, content):
    Path("set", name).parent.mkdir(parents=True, exist_ok=True)
    Path("set", name).write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.mark.parametrize("family", [FractalDB, ExFractalDB])
def test_classes_saved_as_the_authors_save_them_draw_the_same_images(family):
    formula = family(classes=3)
    for name, maps in zip(("csv2/00008.csv", "csv10/00009.csv", "csv10/00010.csv"), formula.systems, strict=True):
        write(name, "")
        np.savetxt(Path("set", name), maps[maps[:, -1] > 0], delimiter=",")
    write("._00008.csv", b"\0")
    source = from_csv(family.__name__, first_class=1, classes=2)
    assert all(np.array_equal(source.formula.draw(index, 7), formula.draw(index, 7)) for index in (1, 2))
    assert "2 of its 3" in source.notes[0]
    assert source.classes == from_csv(family.__name__, classes=3, seed=1).classes[1:]


def test_a_changed_file_renames_its_class_and_a_resumed_run_can_tell():
    for index in range(5):
        write(f"{index}.csv", TRIANGLE)
    before = from_csv(classes=5)
    write("1.csv", TRIANGLE.replace("0.5,0,0,", "0.4,0,0,"))
    after = from_csv(classes=5)
    assert set(before.classes) - set(after.classes) == {before.classes[1]}
    assert after.fingerprint() != before.fingerprint()


def test_a_file_from_a_spreadsheet_is_read():
    write("0.CSV", "\ufeffa,b,c,d,e,f,p\r\n" + TRIANGLE.replace("\n", ",\r\n").replace(",0,", ', "0",') + ",,,\r\n")
    assert np.array_equal(from_csv().formula.systems[0], np.loadtxt(TRIANGLE.splitlines(), delimiter=","))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", " has 0 maps"),
        (TRIANGLE[:30], ", line 2: a map is the 7 numbers"),
        (TRIANGLE[:21], r": the probabilities.*sum to 0\.25"),
        (TRIANGLE.replace(",", ";").replace(".", ","), ", line 1: .*commas between them"),
        (TRIANGLE.replace("0.5,0.5,0,", "0.5,nan,0,"), ", line 2: e is 'nan'"),
        (TRIANGLE + "1,0,0,1,0,0,-0.0001", ", line 4: p is"),
        ("p,a,b,c,d,e,f\n" + TRIANGLE, ", line 1: a is 'p'"),
        (TRIANGLE.encode("utf-16"), " is not text in UTF-8"),
        pytest.param(TRIANGLE * 2000, " is not a file of up to 100,000 bytes", id="large"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_line(content, message):
    write("00000.csv", content)
    with pytest.raises(InputError, match=rf"set/00000\.csv{message}"):
        from_csv()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"csv_folder": "sett"}, "Did you mean set"),
        ({"csv_folder": "set/a/0.csv"}, "is a file"),
        ({"csv_folder": "set/empty"}, "no CSV files"),
        ({}, "both set/a/0.csv and set/b/0.csv"),
        ({"csv_folder": "set/a", "classes": 1000}, "Set classes to 1"),
        ({"csv_folder": "set/a", "fill_rate": 0.1}, "Leave out fill_rate"),
        ({"csv_folder": "set/a", "family": "ExFractalDB"}, "13 numbers"),
    ],
)
def test_a_wrong_folder_is_refused(settings, message):
    for name in ("a/0.csv", "b/0.csv", "empty/notes.txt"):
        write(name, TRIANGLE)
    with pytest.raises(InputError, match=message):
        from_csv(**settings)
