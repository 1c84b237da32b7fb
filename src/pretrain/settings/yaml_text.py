"""YAML in and out. PyYAML does both, and is taught our numbers, the limits, and the line of each key.

ruamel.yaml knows lines by itself, but as YAML 1.2 it reads `off` and `no` as text, which would change users' configs.
"""

import codecs
import math
import os
import re
import stat
import unicodedata
from itertools import chain
from pathlib import Path
from typing import Any, NoReturn

import yaml

from pretrain.errors import InputError, printable
from pretrain.settings.limits import DEEPEST_NESTING, LARGEST_WHOLE_NUMBER, LONGEST_TEXT, MOST_BYTES, Amount

Scalar = str | int | float | bool | None

_WORDS: dict[str, Scalar] = {
    spelling: value
    for words, value in (("true yes on", True), ("false no off", False), ("null ~", None))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_WHOLE = re.compile(rf"[-+]?(?:{_DIGITS}|(0x[0-9a-fA-F]+))")
_FRACTION = re.compile(rf"[-+]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)")
_MOST_DIGITS = 100
# What a Japanese keyboard or a word processor types for YAML's own signs. YAML takes them for a part of the word.
_BLANK = "[\u00a0\u2000-\u200b\u202f\u3000\ufeff]"
_LOOKALIKE = re.compile(
    rf"(?:^|[:\n]|^-)({_BLANK})|({_BLANK})(?:$|[ #\uff03])"
    r"|(?:^| )(\uff03)|^[A-Za-z0-9_.]+(\uff1a)|^([\u2018\u201c\u201d\u301c\uff5e])"
)
_NO_FILE_NAME = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")  # the other surrogates stand for a name's raw bytes
_TAG = "tag:yaml.org,2002:"
_WORD, _MERGE = f"{_TAG}word", f"{_TAG}merge"
_TAGGED = {f"{_TAG}int": int, f"{_TAG}float": float, f"{_TAG}bool": bool, f"{_TAG}null": type(None)}


class Located(dict[str, Any]):
    """A mapping that knows where each of its keys stood."""

    lines: dict[str, int]
    file: str | None
    """None for the value of a flag."""


class Numeral(int):
    """A whole number that may be meant as a name, such as the account 007. As text it is what was typed."""

    typed: str

    def __str__(self) -> str:
        return self.typed


def read_config(path: str, amount: Amount | None = None) -> Located:
    if not isinstance(content := parse_yaml(bytes_of(path, path), path, amount), Located):
        raise InputError(f"{path} holds no settings. Write lines such as `run_dir: runs/first`.")
    return content


def bytes_of(path: str | Path, name: str) -> bytes:
    """Never waits for a pipe, nor reads without end."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise InputError(f"{name} is not a regular file, and it is read more than once. Save it as a file.")
        with open(path, "rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}.") from None
    if len(content) > MOST_BYTES:
        raise InputError(f"{name} is larger than {MOST_BYTES >> 20} MiB, the limit for YAML. Is it the right file?")
    return content


def parse_yaml(content: str | bytes, origin: str, amount: Amount | None = None) -> Any:
    """Bytes are a file's, and text is a flag's. `amount` is what has been read before, towards the same limits."""
    file, amount = origin if isinstance(content, bytes) else None, amount or Amount()
    if problem := amount.add(len(content), 0):
        raise InputError(printable(f"{origin}: {problem}."))
    text = content if isinstance(content, str) else decoded(content, origin)
    try:
        return (loader := _Loader(text, file, amount)).get_single_data()
    except yaml.MarkedYAMLError as error:
        line, problem = _explained(error)
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position)
        problem = f"the control character U+{error.character:04X} cannot stand in YAML. Save it as UTF-8 text"
    except (ValueError, OverflowError):  # PyYAML leaves an escape such as "\Ufffffff0" to chr()
        line, problem = loader.line, "a backslash escape is not a valid character. Use single quotes"
    raise InputError(printable(f"{origin}{f':{line + 1}' if file else ''}: {problem}{'.' * (problem[-1] != '?')}"))


def _explained(error: yaml.MarkedYAMLError) -> tuple[int, str]:
    """The line from 0, and the problem."""
    mark, problem = error.problem_mark or error.context_mark, str(error.problem)
    assert mark is not None
    if "'\\t'" in problem and "escape" not in problem:
        return mark.line, "here is a tab. Indent and separate with spaces, not tabs"
    if "escape" in problem or "hexadecimal" in problem:
        return mark.line, f"{problem}. For a backslash, use single quotes"
    if problem == "but found another document":
        return mark.line, "a second document begins here. Remove the ---"
    if "for merging" in problem:
        return mark.line, "<< takes a mapping such as *base, or a list of them"
    if error.context_mark and error.context_mark.line != mark.line:  # what was left open, or indented otherwise
        return mark.line, f"{problem}, {error.context} from line {error.context_mark.line + 1}"
    return mark.line, problem


def decoded(content: bytes, name: str) -> str:
    encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from None


def meaning_of(word: str) -> Scalar:
    """Of a word without quotes. YAML 1.1 would read `1e-3` as text, `24:00:00` in base 60 and `010` in base 8."""
    too_large = ValueError(f"the number {word:.30} is too large. If it is text, put it in quotes")
    if not word or word in _WORDS:
        return _WORDS.get(word)
    if whole := _WHOLE.fullmatch(word):
        if len(word) > _MOST_DIGITS or abs(number := int(word, 16 if whole[1] else 10)) > LARGEST_WHOLE_NUMBER:
            raise too_large
        if str(number) != word:
            number = Numeral(number)
            number.typed = word
        return number
    if _FRACTION.fullmatch(word):
        if math.isinf(fraction := float(word)):
            raise too_large
        return fraction
    return float(word.replace(".", "")) if _NOT_FINITE.fullmatch(word) else word


class _Loader(yaml.SafeLoader):
    """Makes plain data only, with keys that are text."""

    yaml_implicit_resolvers = {}  # noqa: RUF012
    yaml_constructors = {}  # noqa: RUF012

    def __init__(self, text: str, file: str | None, amount: Amount) -> None:
        super().__init__(text)
        self._text, self._file, self._amount, self._depth = text, file, amount, 0

    def scan_plain(self) -> Any:
        """Here, since the parser would stumble over something else, further down."""
        token: Any = super().scan_plain()  # the stubs allow a token without marks, which the scanner never makes
        typed = re.sub(r"\r?\n *", "\n", self._text[token.start_mark.index : token.end_mark.index])
        if found := _LOOKALIKE.search(typed):
            at = found.start(found.lastindex or 0)
            token.start_mark.line += typed.count("\n", 0, at)
            name = f"U+{ord(typed[at]):04X} ({unicodedata.name(typed[at]).lower()})"
            fix = "Type the ASCII character, or put the text in straight quotes"
            raise _problem(token, f"{name} only looks like a character that YAML knows. {fix}")
        return token

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        if not isinstance(event, yaml.AliasEvent):
            self.anchors.pop(event.anchor, None)  # YAML allows a name to be used again, and PyYAML does not
            self._count(event, self._depth + isinstance(event, yaml.CollectionStartEvent))
        elif (name := event.anchor) not in self.anchors:
            raise _problem(event, f"there is no &{name} above. If *{name} is a pattern, put it in quotes")
        elif self.anchors[name].end_mark is None:
            raise _problem(event, f"*{name} stands inside of &{name}, so it would never end")
        else:
            self._count_aliased(event, self.anchors[name], self._depth)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def _count_aliased(self, alias: yaml.AliasEvent, node: yaml.Node, depth: int) -> None:
        if isinstance(node, yaml.ScalarNode):
            return self._count(alias, depth, len(node.value))
        for inner in chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value:
            self._count_aliased(alias, inner, depth + 1)
        return self._count(alias, depth + 1)

    def _count(self, event: yaml.Event, depth: int, characters: int = 0) -> None:
        if depth > DEEPEST_NESTING:
            raise _problem(event, f"lists and mappings are nested more than {DEEPEST_NESTING} deep. Flatten them")
        if problem := self._amount.add(characters, 1):
            raise _problem(event, problem)

    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        node = super().compose_scalar_node(anchor)
        if len(node.value) > LONGEST_TEXT:
            raise _problem(node, f"this text has more than {LONGEST_TEXT:,} characters. Is a closing quote missing?")
        if found := _NO_FILE_NAME.search(node.value):
            raise _problem(node, f"{found[0]!a} is not a valid character. For a backslash, use single quotes")
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, lines = super().compose_mapping_node(anchor), dict[str, int]()
        for key, value in node.value:
            if not isinstance(name := key.value, str):
                raise _problem(key, "a key must be a word. If these brackets are text, put it in quotes")
            if name in lines:
                fix = "join the two as <<: [*first, *second]" if key.tag == _MERGE else "keep one of the two"
                raise _problem(key, f"'{name}' is already on line {lines[name]}; {fix}")
            # Else {depth:6} and {ratio: 2,5} would each hold a key that nobody meant, with null for its value.
            if node.flow_style and (at := value.start_mark.index) == value.end_mark.index and self._text[at - 1] != ":":
                raise _problem(key, f"'{name}' has no value. Write {{key: value}}, with a space after the colon")
            lines[name] = key.start_mark.line + 1
        return node

    def construct_located(self, node: Any) -> Located:
        if not isinstance(node, yaml.MappingNode):
            self.construct_undefined(node)
        self.flatten_mapping(node)
        mapping = Located({key.value: self.construct_object(value) for key, value in node.value})
        mapping.file, mapping.lines = self._file, {key.value: key.start_mark.line + 1 for key, _ in node.value}
        return mapping

    def construct_word(self, node: Any) -> Scalar:
        try:
            value = meaning_of(self.construct_scalar(node))
        except ValueError as error:
            raise _problem(node, str(error)) from None
        if (kind := _TAGGED.get(node.tag, type(value))) is float and type(value) is int:
            return float(value)
        return value if type(value) is kind else self.construct_undefined(node)

    def construct_undefined(self, node: Any) -> NoReturn:
        tag = node.tag.replace(_TAG, "!!")
        raise _problem(node, f"the tag {tag} cannot be used here. Remove it, or put the text in quotes")


_Loader.add_implicit_resolver(_MERGE, re.compile(r"<<\Z"), ["<"])
_Loader.add_implicit_resolver(_WORD, re.compile(""), None)
_CONSTRUCTORS: dict[Any, Any] = {
    f"{_TAG}str": _Loader.construct_scalar,
    f"{_TAG}seq": _Loader.construct_sequence,
    f"{_TAG}map": _Loader.construct_located,
    None: _Loader.construct_undefined,
}
_Loader.yaml_constructors |= _CONSTRUCTORS | dict.fromkeys((_WORD, _MERGE, *_TAGGED), _Loader.construct_word)


def _problem(where: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=where.start_mark)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        try:
            needs_quotes = meaning_of(data) != data or _LOOKALIKE.search(data) or not data.isprintable()
        except ValueError:
            needs_quotes = True
        return self.represent_scalar(self.DEFAULT_SCALAR_TAG, data, '"' if needs_quotes else None)


_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(Located, _Dumper.represent_dict)
_Dumper.add_representer(Numeral, lambda dumper, number: dumper.represent_int(int(number)))


def dump_yaml(values: dict[str, Any]) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


class _ConfigDumper(_Dumper):
    def represent_list(self, data: Any) -> yaml.SequenceNode:
        return self.represent_sequence(f"{_TAG}seq", data, flow_style=True)


_ConfigDumper.add_representer(list, _ConfigDumper.represent_list)


def dump_config(values: dict[str, Any]) -> str:
    """For people to edit, with each list on one line."""
    return yaml.dump(values, Dumper=_ConfigDumper, sort_keys=False, allow_unicode=True)


def dump_line(value: Any) -> str:
    listed = yaml.dump(
        [value], None, _Dumper, default_flow_style=True, width=math.inf, sort_keys=False, allow_unicode=True
    )
    return listed[1:-2]
