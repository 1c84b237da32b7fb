"""What the names of a head's classes say, and what they do not."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from timm.data import ImageNetInfo, infer_imagenet_subset

from pretrain.errors import InputError, some_of
from pretrain.settings.yaml_text import decoded

# MNIST and Fashion-MNIST both have a class "3".
_MADE_UP = re.compile(r"(LABEL_)?\d+(-seed\d+)?")


def are_made_up(classes: Sequence[str]) -> bool:
    return all(map(_MADE_UP.fullmatch, classes))


def read_class_names(path: Path) -> list[str]:
    """A name a line; or JSON: a list, torchvision's class_to_idx or transformers' id2label."""
    try:
        text = re.sub(r"\r\n?", "\n", decoded(path.read_bytes(), str(path))).rstrip()
        if "\0" in text:
            raise ValueError("it is not text")
        names = json.loads(text) if path.suffix.lower() == ".json" else [*map(_name_in, text.split("\n"))]
        if isinstance(names, dict):
            is_by_name = all(isinstance(value, int) for value in names.values())
            by_row = {str(row): name for name, row in names.items()} if is_by_name else names
            names = [by_row.get(str(row)) for row in range(len(names))]
            names = [name[0] if name and isinstance(name, list) else name for name in names]  # a synset and its words
        if not isinstance(names, list):
            raise ValueError("it is not a list")
    except (OSError, ValueError, RecursionError) as error:
        fix = "Give a .txt file in UTF-8, with one name on each line."
        raise InputError(f"model.class_names: cannot read {path}: {error}. {fix}") from None
    for row, name in enumerate(names):
        if not (name and isinstance(name, str)):
            raise InputError(f"model.class_names: {path} has no name for class {row}, counted from 0. Give it one.")
    names = as_synsets(names, may_be_short=True)
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"model.class_names: {path} has {some_of(twice)} twice. Give each class its own name.")
    return names


def _name_in(line: str) -> str:
    """A spreadsheet quotes one that holds a comma, as ImageNet's do."""
    quoted = re.fullmatch(r'"((?:[^"]|"")*)"', name := line.strip())
    return quoted[1].replace('""', '"').strip() if quoted else name


def imagenet_synsets(count: int) -> list[str] | None:
    """Of the edition of ImageNet that has this many classes, in the order of timm's heads."""
    subset = infer_imagenet_subset({"num_classes": count})
    return ImageNetInfo(subset).label_names() if subset else None


def as_synsets(names: list[str], may_be_short: bool = False) -> list[str]:
    """ImageNet's classes in words, as Hugging Face lists them, become the names of its folders. Others stay."""
    synsets = imagenet_synsets(len(names))
    words = descriptions_of(synsets or [])
    if may_be_short:  # by their first synonyms
        words = {synset: text.partition(",")[0] for synset, text in words.items()}
    given = [name.partition(",")[0] for name in names] if may_be_short else names
    agreeing = sum(words[synset] == name for synset, name in zip(synsets or [], given, strict=False))
    return synsets if synsets and agreeing > 0.9 * len(names) else names  # spellings differ in a few


def descriptions_of(classes: Sequence[str]) -> dict[str, str]:
    """Words for classes that are WordNet's synsets, such as n01440764. Empty for other classes."""
    if not (classes and all(re.fullmatch(r"n\d{8}", name) for name in classes)):
        return {}
    info = ImageNetInfo()
    try:
        return {name: info.label_name_to_description(name) for name in classes}
    except KeyError:
        return {}
