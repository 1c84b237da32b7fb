"""Lists of classes as people write them in one cell."""

import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

ONE_LABEL = "none"
"""As a separator, it says that a cell is no list."""
_SEPARATORS = {"space": " ", "comma": ",", "semicolon": ";"}
# As Python, JSON, NumPy, R and PostgreSQL write a list.
_BRACKETED = re.compile(r"""\[(.*)\]|\{(.*)\}|c?\((['"\d][^()]*|)\)|set\(\)|character\(0\)""", re.DOTALL)
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ITEM = re.compile(rf"(?:np\.\w+\()?({_QUOTED}|-?[\d.]+)\)?(?:[\s,;]+|$)")


def whole_number(cell: str) -> str:
    """pandas and spreadsheets may write 3 as 3.0."""
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", cell) if cell.endswith("0") else cell


def look_alikes(classes: Iterable[str]) -> list[str]:
    """Such as cat and Cat. A set of letters may mean that, so it is no error."""
    spellings_of = defaultdict(list)
    for name in classes:
        spellings_of[unicodedata.normalize("NFKC", name).casefold().rstrip(".")].append(name)
    return [" and ".join(names) for names in spellings_of.values() if len(names) > 1]


def separator_named(name: str | None) -> str | None:
    return None if name in (None, ONE_LABEL) else _SEPARATORS.get(name, name)


def list_cell(names: Sequence[str]) -> str:
    """Which `names_in` reads as these, whatever they hold."""
    return json.dumps(list(names), ensure_ascii=False)


def names_in(cell: str, separator: str) -> list[str]:
    if found := _BRACKETED.fullmatch(cell):
        inner = next(filter(None, found.groups()), "").strip()
        if (items := _items(inner)) is not None:
            return [name for name in items if name]
        if not re.search(r"[][{}]", inner):  # unlike "[a] x; y [b]"
            cell, separator = inner, separator if separator.strip() and separator in inner else ","
    return [whole_number(name) for name in map(str.strip, cell.split(separator.strip() or None)) if name]


def _items(text: str) -> list[str] | None:
    """If each is a number or is quoted."""
    items, at = [], 0
    while at < len(text):
        if not (found := _ITEM.match(text, at)):
            return None
        item, at = found[1], found.end()
        items.append(_unquoted(item).strip() if item[0] in "'\"" else whole_number(item).rstrip("."))
    return items


def _unquoted(item: str) -> str:
    with suppress(ValueError):
        return json.loads(item)
    return re.sub(r"\\(['\\])", r"\1", item[1:-1])


def separator_among(names: Sequence[str]) -> tuple[str, str] | None:
    """And an example. Names hold commas and spaces too, but their parts do not all come back in other names."""
    for name in names:
        if name.startswith(("[", "{", "c(", "('")) and _BRACKETED.fullmatch(name):
            return ",", name
    for separator in "|;, ":
        lists = [[*map(str.strip, name.split(separator))] for name in names]
        uses = Counter(part for each in lists for part in set(each))
        longer = [(name, each) for name, each in zip(names, lists, strict=True) if len(each) > 1]
        fitting = [name for name, each in longer if separator in "|;" or min(map(uses.__getitem__, each)) > 1]
        if 2 * len(fitting) > len(longer) and (separator != " " or len(set(map(len, lists))) > 1):
            return separator, fitting[0]
    return None
