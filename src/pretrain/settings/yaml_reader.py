"""Makes plain data of what PyYAML parses: within the limits, with keys that are text and know their line."""

import re
from typing import Any, NamedTuple

import yaml

from pretrain.settings.limits import DEEPEST_NESTING, LONGEST_TEXT, Amount
from pretrain.settings.yaml_words import Scalar, lookalike_in, meaning_of

_TAG = "tag:yaml.org,2002:"
_TAGGED = {f"{_TAG}int": int, f"{_TAG}float": float, f"{_TAG}bool": bool, f"{_TAG}null": type(None)}
_NO_FILE_NAME = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")  # the other surrogates stand for a name's raw bytes
_MERGE = "<<"


class Located(dict[str, Any]):
    """A mapping that knows where each of its keys stood."""

    lines: dict[str, int]
    file: str | None
    """None for the value of a flag."""


class _Anchored(NamedTuple):
    value: Any
    amount: Amount
    height: int


class Reader(yaml.BaseLoader):
    def __init__(self, text: str, file: str | None, amount: Amount) -> None:
        super().__init__(text)
        self._text, self._file, self._amount = text, file, amount
        self._anchored: dict[str, _Anchored | None] = {}
        self._characters = 0

    def document(self) -> Any:
        self.get_event()
        if isinstance(self.get_event(), yaml.StreamEndEvent):
            return None
        value, _ = self._value(0)
        self.get_event()
        if not isinstance(event := self.get_event(), yaml.StreamEndEvent):
            raise _problem(event, "a second document begins here. Remove the ---")
        return value

    def scan_plain(self) -> yaml.ScalarToken:
        """Here, since the parser would stumble over something else, further down."""
        token = super().scan_plain()
        typed = re.sub(r"\r?\n *", "\n", self._text[token.start_mark.index : token.end_mark.index])
        if found := lookalike_in(typed):
            token.start_mark.line += typed.count("\n", 0, found[0])
            raise _problem(token, found[1])
        return token

    def _value(self, depth: int, is_key: bool = False) -> tuple[Any, int]:
        """Also how many levels it has."""
        event = self.get_event()
        try:
            if isinstance(event, yaml.AliasEvent):
                value, height = self._aliased(event.anchor)
            else:
                value, height = self._written(event, depth, is_key)
            _refuse_depth(depth + height)
        except ValueError as error:
            raise _problem(event, str(error)) from None
        return value, height

    def _aliased(self, anchor: Any) -> tuple[Any, int]:
        if anchor not in self._anchored:
            raise ValueError(f"there is no &{anchor} above. If *{anchor} is a pattern, put it in quotes")
        if not (anchored := self._anchored[anchor]):
            raise ValueError(f"*{anchor} stands inside of &{anchor}, so it would never end")
        self._amount.add(anchored.amount)
        self._characters += anchored.amount.bytes
        return anchored.value, anchored.height

    def _written(self, event: Any, depth: int, is_key: bool) -> tuple[Any, int]:
        _refuse_depth(depth)
        characters, values = self._characters, self._amount.values
        self._amount.add(Amount(values=1))
        if event.anchor:
            self._anchored[event.anchor] = None
        made: tuple[Any, int]
        if isinstance(event, yaml.ScalarEvent):
            self._characters += len(event.value)
            made = _scalar(event, is_key), 0
        elif event.tag not in (None, f"{_TAG}seq", f"{_TAG}map"):
            raise _unknown_tag(event.tag)
        elif isinstance(event, yaml.SequenceStartEvent):
            made = self._list(depth + 1)
        else:
            made = self._mapping(depth + 1, event.flow_style)
        if event.anchor:
            amount = Amount(self._characters - characters, self._amount.values - values)
            self._anchored[event.anchor] = _Anchored(made[0], amount, made[1])
        return made

    def _list(self, depth: int) -> tuple[list, int]:
        items = []
        while not self.check_event(yaml.SequenceEndEvent):
            items.append(self._value(depth))
        self.get_event()
        return [value for value, _ in items], 1 + max((height for _, height in items), default=0)

    def _mapping(self, depth: int, in_braces: bool) -> tuple[Located, int]:
        values: dict[str, Any] = {}
        lines: dict[str, int] = {}
        merged: list[Located] = []
        tallest = 0
        while not self.check_event(yaml.MappingEndEvent):
            event = self.peek_event()
            if not isinstance(key := self._value(depth, is_key=True)[0], str):
                raise _problem(event, "a key must be a word. If these brackets are text, put it in quotes")
            if key in lines:
                fix = f"join the two as {_MERGE}: [*first, *second]" if key == _MERGE else "keep one of the two"
                raise _problem(event, f"'{key}' already stands on line {lines[key]}; {fix}")
            # Else {depth:6} and {ratio: 2,5} would each hold a key that nobody meant, with null for its value.
            if in_braces and not self._text.startswith(":", _after_spaces(self._text, event.end_mark.index)):
                raise _problem(event, f"'{key}' has no value. Write {{key: value}}, with a space after the colon")
            value, height = self._value(depth)
            lines[key], tallest = event.start_mark.line + 1, max(tallest, height)
            if key == _MERGE and not getattr(event, "style", None):
                merged = value if isinstance(value, list) else [value]
                if not all(isinstance(each, Located) for each in merged):
                    raise _problem(event, f"{_MERGE} takes a mapping such as *base, or a list of them")
            else:
                values[key] = value
        self.get_event()
        mapping = Located()
        mapping.lines, mapping.file = {}, self._file
        for their_values, their_lines in [*((each, each.lines) for each in reversed(merged)), (values, lines)]:
            mapping.update(their_values)
            mapping.lines.update(their_lines)
        return mapping, 1 + tallest


def _scalar(event: yaml.ScalarEvent, is_key: bool) -> Scalar:
    text = event.value
    if len(text) > LONGEST_TEXT:
        raise ValueError(f"this text has more than {LONGEST_TEXT:,} characters. Is a closing quote missing?")
    if found := _NO_FILE_NAME.search(text):
        raise ValueError(f"{found[0]!a} is no character. For a backslash, use single quotes")
    if is_key or event.tag == f"{_TAG}str" or (event.style and not event.tag):
        return text
    value = meaning_of(text)
    if event.tag is None:
        return value
    if (kind := _TAGGED.get(event.tag)) is float and type(value) is int:
        return float(value)
    if type(value) is not kind:
        raise _unknown_tag(event.tag)
    return value


def _after_spaces(text: str, at: int) -> int:
    while text[at : at + 1].isspace():
        at += 1
    return at


def _refuse_depth(depth: int) -> None:
    if depth > DEEPEST_NESTING:
        raise ValueError(f"lists and mappings are nested more than {DEEPEST_NESTING} deep. Flatten them")


def _unknown_tag(tag: str) -> ValueError:
    return ValueError(f"the tag {tag.replace(_TAG, '!!')} cannot be used here. Remove it, or put the text in quotes")


def _problem(where: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=where.start_mark)
