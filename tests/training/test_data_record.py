"""A run and data that has changed under it."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from pretrain.data.inventory import differences, inventory_of, rewritten
from pretrain.data.opening import open_source
from pretrain.data.splits import training_parts
from pretrain.data.survey import survey
from pretrain.errors import InputError
from pretrain.settings.data import DataSettings
from tests.commands import TINY, fit, pretrain, printed_scores, refusal, result, weight_gap
from tests.data.test_shard_fields import describe, split, write_set
from tests.samples import encoded, numbered_images, write_folders, write_shards
from tests.training.test_resume import cut_back

IMAGES, LABELS = numbered_images(40)


def test_a_run_keeps_to_its_images_wherever_they_lie_and_names_what_changed():
    write_folders(Path("first"), IMAGES, LABELS)
    Path("first/0/00003.png").write_bytes(encoded(IMAGES[3].astype(np.uint16)))
    flags = ["--data.held_out_share", 0.2, "--trainer.max_steps", 4, "--checkpoint.every_steps", 2]
    flags += ["--checkpoint.keep", 9]
    assert "have more than 8 bits" in fit("run", *flags, "--data.train", "first").output
    shutil.copytree("run", "unbroken")

    write_folders(Path("other"), ~IMAGES, LABELS)
    said = refusal("fit", *TINY, "--run_dir", "run", *flags, "--data.train", "other")
    assert "data.train: 31 of 31 sampled images have changed" in said

    # A copy with new times, and with a file that the release left out.
    shutil.copytree("first", "moved", copy_function=shutil.copyfile)
    Path("moved/1/new.avif").write_bytes(encoded(IMAGES[0], "AVIF"))
    cut_back("run", 2)
    flags += ["--data.train", "moved"]
    assert "this run leaves out the .avif files" in fit("run", *flags).output
    assert weight_gap("run", "unbroken") == 0
    scores = printed_scores(pretrain("validate", "--config", "run/config.yaml", "--model.init_from", "run"))
    assert scores["val_loss"] == pytest.approx(result("unbroken")["val_loss"])

    Path("moved/0/00003.png").write_bytes(encoded(IMAGES[3]))
    said = fit("run", *flags).output
    assert "finished at step 4" in said
    assert "1 file with other content than before: 0/00003.png" in said
    Path("moved/1/new.avif").rename("moved/1/stray.png")
    assert "data.train: new files: 1/stray.png" in refusal("fit", *TINY, "--run_dir", "run", *flags)


def test_a_run_that_began_without_the_alt_label_keeps_its_labels_and_says_so():
    write_set()
    begun = open_source("set").fingerprint()
    describe(split("train", "label_12k"))
    kept, new = (training_parts(DataSettings(train="set"), lambda each=each: each).whole for each in (begun, None))
    assert (kept.labels().tolist(), len(new), new.as_begun) == ([0, 1, 2, 3, 4, 5] * 2, 6, "")
    assert "ignores the manifest's alt_label" in kept.as_begun


def stored(name):
    return json.loads(json.dumps(inventory_of(open_source(name))))


def test_files_that_came_went_or_changed_their_class_or_place_are_named():
    def table(rows):
        Path("t.csv").write_text("".join(f"images/{at % 3}/{at:05}.png,{label}\n" for at, label in rows))
        return stored("t.csv")

    write_folders(Path("images"), IMAGES, LABELS)
    old = table(enumerate("aabc"))
    assert list(differences(old, table([(0, "a"), (1, "b"), (2, "b"), (4, "d"), (5, "d")]))) == [
        "4 images before, 5 now",
        "new classes: d",
        "classes that are gone: c",
        "images by class: a 2 -> 1, b 1 -> 2",
        "new files: images/1/00004.png, images/2/00005.png",
        "files that are gone: images/0/00003.png",
        "files with other labels: images/1/00001.png",
    ]
    (line,) = differences(old, table([(1, "a"), (0, "a"), (2, "b"), (3, "c")]))
    assert line == "files in another order: images/1/00001.png, images/0/00000.png"


def test_shards_with_other_images_and_the_same_labels_show():
    noise = np.random.default_rng(0).integers(0, 256, IMAGES.shape, np.uint8)
    for name, images in {"a": IMAGES, "b": np.concatenate([IMAGES[:30], noise[30:]])}.items():
        write_shards(Path(name), images, LABELS, 10)
    then, now = (survey(open_source(name), name).checksums for name in "ab")
    assert sorted(int(at) for at in then if then[at] != now[at]) == list(range(30, 40))
    assert rewritten(stored("a"), stored("b")) == "1 file with other content than before: part-003.tar"


@pytest.mark.parametrize(
    ("heading", "row", "end", "encoding", "stored"),
    [
        ("path,label,fold\n", lambda at: f",{'ab'[at % 2]},{at % 5}", "", "utf-8", "0f2675bb"),
        ("path,label\n", lambda at: f",{'ab'[at % 2]}", "Total,40\n", "utf-8", "572a4f53"),
        ("", lambda at: f" {'ab'[at % 2]}", "# more dogs\n", "utf-8", "c6b2d049"),
        ("path,label\n", lambda at: f",{['кошка', 'собака'][at % 2]}", "", "cp1251", "f77a5782"),
        ("path,label\n", lambda at: f",{['小猫', '小狗'][at % 2]}", "", "gbk", "3fab0053"),
    ],
    ids=["folds", "a total", "a comment", "cp1251", "gbk"],
)
def test_a_run_of_release_0_1_0_keeps_its_reading_of_a_table(heading, row, end, encoding, stored):
    """The fingerprints are those that the release's code gave."""
    Path("img").mkdir()
    for at, image in enumerate(IMAGES):
        Path(f"img/{at}.png").write_bytes(encoded(image))
    Path("a.csv").write_text(heading + "".join(f"img/{at}.png{row(at)}\n" for at in range(40)) + end, encoding)
    kept = training_parts(DataSettings(train="a.csv"), lambda: stored).whole
    assert (kept.fingerprint(), "takes every row" in kept.as_begun) == (stored, True)
    with suppress(InputError):
        assert training_parts(DataSettings(train="a.csv"), lambda: None).whole.fingerprint() != stored


def test_a_table_with_one_reading_is_opened_without_a_look_at_the_run():
    write_folders(Path("img"), IMAGES[:4], "abab")
    Path("a.csv").write_text("".join(f"{path},{path.parent.name}\n" for path in Path("img").glob("*/*")))
    parts = training_parts(DataSettings(train="a.csv", held_out_share=0.5), lambda: pytest.fail("it looked"))
    assert list(map(len, parts)) == [4, 2, 2]
