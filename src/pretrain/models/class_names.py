"""What the names of a head's classes say, and what they do not."""

import re
from collections.abc import Sequence

from timm.data import ImageNetInfo, infer_imagenet_subset

# MNIST and Fashion-MNIST both have a class "3".
_MADE_UP = re.compile(r"(LABEL_)?\d+(-seed\d+)?")


def are_made_up(classes: Sequence[str]) -> bool:
    return all(map(_MADE_UP.fullmatch, classes))


def imagenet_synsets(count: int) -> list[str] | None:
    """Of the edition of ImageNet that has this many classes, in the order of timm's heads."""
    subset = infer_imagenet_subset({"num_classes": count})
    return ImageNetInfo(subset).label_names() if subset else None


def as_synsets(names: list[str]) -> list[str]:
    """ImageNet's classes in words, as Hugging Face lists them, become the names of its folders. Others stay."""
    synsets = imagenet_synsets(len(names))
    words = descriptions_of(synsets or [])
    agreeing = sum(words[synset] == name for synset, name in zip(synsets or [], names, strict=False))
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
