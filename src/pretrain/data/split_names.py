"""Tells from the names of files and folders which split they hold."""

import re
from collections.abc import Iterable
from typing import Literal

Split = Literal["train", "val", "test"]

_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval"), "val"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}
_STAND_INS: dict[Split, Split] = {"val": "test", "test": "val"}


def split_named(word: str) -> Split | None:
    return _WORDS.get(word.lower())


def split_in(name: str) -> Split | None:
    """As in val2017 or cifar10-test. A set of both training and other images is one to train on."""
    found = [split for word in re.findall(r"t10k|[a-z]+", name.lower()) if (split := split_named(word))]
    return "train" if "train" in found else next(reversed(found), None)


def names_of(split: Split, names: Iterable[str]) -> list[str]:
    """Those of that split. Where there are none, validation and test images stand in for each other."""
    splits = {name: split_in(name) for name in names}
    wanted = split if split in splits.values() else _STAND_INS.get(split, split)
    return [name for name, its_split in splits.items() if its_split == wanted]
