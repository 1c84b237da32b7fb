"""Finds a config by its path or its name, and reads it together with all that it extends."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pretrain.errors import InputError, suggest
from pretrain.host.paths import missing_path
from pretrain.settings.limits import DEEPEST_EXTENDS, MOST_EXTENDED, Amount
from pretrain.settings.yaml_text import Located, read_config

_PACKAGE = Path(__file__).parent.parent
SHIPPED_ROOT = _PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent.parent  # a wheel, or a checkout
SHIPPED_CONFIGS = SHIPPED_ROOT / "configs"
EXTENDS = "extends"


class Config(NamedTuple):
    path: Path
    content: Located
    """Without its `extends`."""


def configs_behind(word: str) -> list[Config]:
    """What `--config WORD` stands for: each file after those that it extends."""
    path = _find(word, Path())
    if len(configs := list(islice(_with_parents(path, (), Amount()), MOST_EXTENDED + 1))) > MOST_EXTENDED:
        raise InputError(f"{path} and its parents come to more than {MOST_EXTENDED} files. Name each parent only once.")
    return configs


def names_in(library: Path) -> list[str]:
    return sorted(str(path.relative_to(library).with_suffix("")) for path in library.rglob("*.yaml"))


def _with_parents(path: Path, children: tuple[Path, ...], amount: Amount) -> Iterator[Config]:
    content, real = read_config(str(path), amount), _real(path)
    where = f"{path}:{content.lines[EXTENDS]}" if EXTENDS in content.lines else str(path)
    given, lineage = content.pop(EXTENDS, []), (*children, real)
    if given is None:
        raise InputError(f"{where}: {EXTENDS} is empty. Name a config, or remove it.")
    for word in given if isinstance(given, list) else [given]:
        if not (isinstance(word, str) and word):
            raise InputError(f"{where}: {EXTENDS} takes a name or a path, or a list of them, not {word!r:.60}.")
        try:
            parent = _find(word, real.parent, asker=real)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        if _real(parent) in lineage:
            circle = " -> ".join(map(str, (*lineage[lineage.index(_real(parent)) :], _real(parent))))
            raise InputError(f"{where}: these configs extend each other in a circle: {circle}. Remove one link.")
        if len(lineage) > DEEPEST_EXTENDS:
            raise InputError(f"{where}: configs extend each other more than {DEEPEST_EXTENDS} deep. Merge some.")
        yield from _with_parents(parent, lineage, amount)
    yield Config(path, content)


def _find(word: str, folder: Path, asker: Path | None = None) -> Path:
    """A path never falls back on a shipped config, or a command in the wrong folder would drop the user's edits."""
    path = folder / os.path.expanduser(word)
    if os.path.exists(path) and not os.path.isdir(path):
        return path
    libraries = (_own_library(folder), SHIPPED_CONFIGS)
    if _is_name(word):
        for file in (library / f"{word}.yaml" for library in libraries):
            if os.path.isfile(file) and _real(file) != asker:  # configs/smoke.yaml may extend the shipped smoke
                return file
    if os.path.isfile(f"{path}.yaml"):
        raise InputError(f"there is no config named {word}. For the file, write {word}.yaml.")
    if os.path.isfile(path / "config.yaml"):
        raise InputError(f"{word} is a folder. Did you mean {Path(word, 'config.yaml')}?")
    names = [name for library in libraries for name in names_in(library)]
    if _is_name(word):
        namesakes = [name for name in names if word in name.split("/")]
        hint = f" Did you mean {namesakes[0]}?" if namesakes else suggest(word, names)
        raise InputError(f"there is no config named {word}.{hint or ' `pretrain init .` writes out the shipped ones.'}")
    if (name := word.removeprefix("configs/").removesuffix(".yaml")) in names:
        raise InputError(f"the config {path} does not exist. To take it by name, write {name}.")
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder. Name a config in it.")
    raise missing_path("the config", path)


def _is_name(word: str) -> bool:
    return not (word.endswith((".yaml", ".yml", ".json")) or word.startswith(("/", ".", "~")))


def _own_library(folder: Path) -> Path:
    """The configs/ that a folder is in, or else holds. Edits to what `pretrain init` wrote must count."""
    real = _real(folder)
    return next((each for each in (real, *real.parents) if each.name == "configs"), folder / "configs")


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
