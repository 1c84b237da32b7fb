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
# What a table's cells may say too. As the names of files or folders these would mean too much.
_IN_CELLS: dict[Split, str] = {
    "train": "trn|learn|learning|entra[iî]nement|apprentissage|entrenamiento|treino|treinamento|addestramento"
    "|学習|訓練|训练|훈련|학습|обучение|обучающая",
    "val": "dev|devel|development|evaluation|holdout|heldout|validierung|validaci[oó]n|valida[cç][aã]o|validazione|検証"
    "|验证|驗證|검증|валидация|валидационная",
    "test": "tst|prueba|teste|テスト|評価|测试|測試|테스트|тест|тестовая",
}
_STAND_INS: dict[Split, Split] = {"val": "test", "test": "val"}


def split_named(word: str) -> Split | None:
    return _WORDS.get(word.lower())


def splits_named(cells: Iterable[str]) -> dict[str, Split]:
    """Those that are the name of a split, such as val, PublicTest or 训练集."""
    found = {}
    for cell in cells:
        word = re.sub(r"^(public|private)|(set|data|集|用)?\d*$", "", re.sub(r"[\W_]", "", cell.lower()))
        foreign = (split for split, words in _IN_CELLS.items() if re.fullmatch(words, word))
        if split := split_named(word) or next(foreign, None):
            found[cell] = split
    return found


def split_in(name: str) -> Split | None:
    """As in val2017 or cifar10-test. A set of both training and other images is one to train on."""
    found = [split for word in re.findall(r"t10k|[a-z]+", name.lower()) if (split := split_named(word))]
    return "train" if "train" in found else next(reversed(found), None)


def names_of(split: Split, names: Iterable[str]) -> list[str]:
    """Those of that split. Where there are none, validation and test images stand in for each other."""
    splits = {name: split_in(name) for name in names}
    wanted = split if split in splits.values() else _STAND_INS.get(split, split)
    return [name for name, its_split in splits.items() if its_split == wanted]
