import re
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
        "# Pets, all\n#\nSaved by Ann, 2031\n" + CLEAN,
        CLEAN.replace("path,label", "# photo,kind"),
        pytest.param("\n" * 300 + CLEAN, id="below many blank lines"),
    ],
)
def test_a_table_is_read_however_it_was_saved(content):
    assert read(content) == dict(enumerate(FILES.values()))


@pytest.mark.parametrize("ending", [".png", ""])
@pytest.mark.parametrize(
    "row",
    ["Total,3", ",3", "# checked twice, March 2031", "checked by Ann", "Path,Label", "#img/d.png,fox", "合計,cat"],
)
def test_a_row_that_is_no_sample_is_left_out_and_named(row, ending):
    for number in range(6):
        Path(f"set/{number}a.png").touch()
    Path("set/t.csv").write_text("path,label\n" + "".join(f"{n}a{ending},{'xy'[n % 2]}\n" for n in range(6)) + row)
    source = open_source("set/t.csv")
    assert (len(source), source.classes) == (6, ["x", "y"])
    assert re.fullmatch(r"warning: set/t.csv: left out rows that name no image: line 8 \(.+\)", *source.notes)


@pytest.mark.parametrize("ending", [".png", ""])
def test_a_missing_image_is_still_a_sample(ending):
    Path("set/1.png").touch()
    Path("set/t.csv").write_text(f"path,label\n1{ending},cat\n2{ending},cat\n3{ending},dog\n")
    source = open_source("set/t.csv")
    assert (len(source), source.classes) == (3, ["cat", "dog"])
    assert source.notes[0].endswith("none of their images exists: dog")


# No detector tells all of these apart by itself. 0.1.0 read those in cp932 and cp1252.
@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        *(("cp932", each) for each in ("犬 菊", "犬 りんご", "不良品 曇り", "A型 B型", "① ｷｽﾞ", "ネコ 鳥", "雨 男")),
        *(("cp1252", each) for each in ("Käfer Öl", "cão maçã", "bébé l\u2019eau", "20°C grün", "Štip Köln")),
        ("gbk", "正常 异常"),
        ("cp1251", "кошка собака"),
    ],
)
def test_an_encoding_is_guessed_and_printed_as_a_guess(encoding, labels):
    first, second = labels.split()
    Path("set/b.png").write_bytes(Path("set/img/a 1.png").read_bytes())
    Path("set/t.csv").write_bytes(f"img/a 1.png,{first}\nb.png,{second}\n".encode(encoding))
    source = open_source("set/t.csv", "data.val")
    assert [source.classes[label] for label in source.labels()] == [first, second]
    assert re.search(f"warning: .* guessed that .*{first}, {second}.* --data.val.encoding ", source.notes[0])
    assert not open_source({"table": "set/t.csv", "encoding": encoding}).notes


@pytest.mark.parametrize(("encoding", "flag", "labels"), [("gbk", "gbk", "猫, 狗"), ("cp949", "EUC-KR", "고양이, 개")])
def test_where_two_encodings_are_likely_the_refusal_shows_what_each_gives(encoding, flag, labels):
    with pytest.raises(InputError, match=rf"--encoding {flag} \({labels}\)"):
        read("img/a 1.png,{}\nb.png,{}\n".format(*labels.split(", ")).encode(encoding))
    assert set(open_source({"table": "set/labels.csv", "encoding": flag}).classes) == set(labels.split(", "))


def test_numbers_are_classes_in_their_order_even_with_decimals():
    assert read("img/a 1.png 10\nimg/が.png 2.0\n") == {0: "10", 2: "2"}
    assert open_source("set/labels.csv").classes == ["2", "10"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("path,label\n", "no rows"),
        (CLEAN + "img/x.png,\n", r"csv:5 has no label"),
        (CLEAN + "img/x,y.png,cat\n", r"csv:5 has no path in column 1.* quote a name"),
        (CLEAN + "img/x.png,big,cat\n", r"csv:5 has more cells"),
        (CLEAN + "img/a 1.png,dog\n", r"csv:5 labels img/a 1.png as dog"),
        (CLEAN.replace("cat", '"cat').replace('"img/b,c.png"', "b.png"), "quote is left open"),
        ("path,kind,colour\nimg/a 1.png,cat,red\n", "cannot tell which column"),
        (CLEAN + "label,path\ncat,img/x.png\n", "csv:6 has no path in column 1"),
        ("path,label,is_valid\nimg/a 1.png,cat,0\nimg/が.png,cat,1\n", "unclear which rows"),
        ('path,label,note\nimg/a 1.png,cat,"big\nimg/が.png,cat,\n', "quote is left open"),
        (CLEAN + "img/x.png,#N/A\n", r"csv:5 has no label"),
        (CLEAN.replace("img/", "gone/"), "were not found"),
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
