import unicodedata
from pathlib import Path

import numpy as np
import pytest

from pretrain.data.opening import open_source
from pretrain.errors import InputError
from tests.samples import encoded

FILES = {"img/a 1.png": "cat", "img/b,c.png": "猫", "img/が.png": "big dog"}
CLEAN = 'path,label\nimg/a 1.png,cat\n"img/b,c.png",猫\nimg/が.png,big dog\n'


@pytest.fixture(autouse=True)
def _images():
    Path("set/img").mkdir(parents=True)
    for number, name in enumerate(FILES):  # spelt as macOS does
        Path("set", unicodedata.normalize("NFD", name)).write_bytes(encoded(np.full((1, 1), number, np.uint8)))


def read(content):
    Path("set/labels.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    source = open_source("set/labels.csv")
    return {int(source.picture(at).whole()[0, 0]): source.classes[source.label(at)] for at in range(len(source))}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("cp932"),
        CLEAN.replace("g,", "g\t").replace('",', '"\t').replace("h,", "h\t").encode("utf-16"),
        "sep=;\nFile Name;Class\nimg\\a 1.png;cat\nimg\\b,c.png;猫\nimg\\が.png;big dog\n;\n\n",
        CLEAN.partition("\n")[2].rstrip(),
        ',label,size,image\n0,cat ,"1,5",./img/a 1.png\n1, 猫,2, "img/b,c.png"\n2,big dog,3,img/が.png,,\n',
        CLEAN.replace(".png", ""),
        CLEAN.replace(".png", "").partition("\n")[2],
        CLEAN.replace("path,label", "0,1"),
        CLEAN + "\ufeff" + CLEAN,
        CLEAN.replace("label", "label,note").replace("cat", 'cat,"one,\ntwo, and\nthree"'),
        "Pets of 2026,\n,\n" + CLEAN,
        CLEAN + "img/a 1.png,cat\n",
        pytest.param("\n" * 300 + CLEAN, id="below many blank lines"),
    ],
)
def test_a_table_is_read_however_it_was_saved(content):
    assert read(content) == dict(enumerate(FILES.values()))


def test_numbers_are_classes_in_their_order_even_with_decimals():
    assert read("img/a 1.png 10\nimg/が.png 2.0\n") == {0: "10", 2: "2"}
    assert open_source("set/labels.csv").classes == ["2", "10"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("path,label\n", "no rows"),
        (CLEAN + "img/x.png,\n", r"csv:5 has no label"),
        (CLEAN + "img/x,y.png,cat\n", r"csv:5 has more cells"),
        (CLEAN + "img/a 1.png,dog\n", r"csv:5 labels img/a 1.png as dog"),
        (CLEAN.replace("cat", '"cat').replace('"img/b,c.png"', "b.png"), "quote is left open"),
        ("path,kind,colour\nimg/a 1.png,cat,red\n", "cannot be told"),
        ("path,label,set\nimg/a 1.png,cat,val\nimg/が.png,cat,train\n", "all its rows"),
        ("path,label,is_valid\nimg/a 1.png,cat,0\nimg/が.png,cat,1\n", "all its rows"),
        ('path,label,note\nimg/a 1.png,cat,"big\nimg/が.png,cat,\n', "quote is left open"),
        (CLEAN + "img/x.png,#N/A\n", r"csv:5 has no label"),
        (CLEAN.replace("img/", "gone/"), "are not there"),
        ('"img/a 1.png","cat"\n"\n"img/が.png","cat"\n', "quote is left open"),
        ('"path","label","\n"img/a 1.png","cat"\n"img/が.png","cat"\n', "quote is left open"),
        (b"PK\3\4\0\0", "not text"),
    ],
)
def test_a_table_that_would_be_misread_is_refused(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(("label", "encoding"), [("A型", "cp932"), ("Möbel", "cp1252"), ("1,000", "utf-8")])
def test_a_label_stays_as_it_was_typed(label, encoding):
    assert read(f'img/a 1.png,"{label}"\n'.encode(encoding)) == {0: label}


@pytest.mark.parametrize("rows", [["img/a 1.png,cat", "img/x.heic,dog"], ["img/x.heic,dog", "img/a 1.png,cat"]])
def test_a_first_row_is_not_taken_for_headings_because_of_an_unknown_ending(rows):
    Path("set/img/x.heic").touch()
    Path("set/labels.csv").write_text("\n".join(rows))
    assert open_source("set/labels.csv").classes == ["cat", "dog"]


def test_headings_are_not_taken_for_a_row_because_an_image_is_named_like_one():
    Path("set/image.jpg").touch()
    Path("set/labels.csv").write_text("image,label\nimg/a 1.png,cat\nimage.jpg,dog\n")
    assert open_source("set/labels.csv").classes == ["cat", "dog"]


def test_labels_that_may_be_slips_are_pointed_out():
    read(CLEAN.replace("big dog", "Cat"))
    assert open_source("set/labels.csv").notes[0].endswith("different classes: Cat and cat")


def test_unusual_columns_can_be_named():
    Path("t.csv").write_text("photo,kind,colour\na 1.png,cat,red\n")
    arguments = {"table": "t.csv", "root": "set/img", "label_column": "colour"}
    assert open_source({"class_path": "pretrain.data.table.TableSource", "init_args": arguments}).classes == ["red"]
