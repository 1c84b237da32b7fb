"""What a word without quotes means. YAML 1.1 would read `1e-3` as text, `24:00:00` in base 60 and `010` in base 8."""

import math
import re
import unicodedata

from pretrain.settings.limits import LARGEST_WHOLE_NUMBER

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


class Numeral(int):
    """A whole number that may be meant as a name, such as the account 007. As text it is what was typed."""

    typed: str

    def __str__(self) -> str:
        return self.typed


def meaning_of(word: str) -> Scalar:
    """A ValueError says what is wrong with it."""
    if not word or word in _WORDS:
        return _WORDS.get(word)
    if whole := _WHOLE.fullmatch(word):
        if len(word) > _MOST_DIGITS or abs(number := int(word, 16 if whole[1] else 10)) > LARGEST_WHOLE_NUMBER:
            raise _too_large(word)
        if str(number) != word:
            number = Numeral(number)
            number.typed = word
        return number
    if _FRACTION.fullmatch(word):
        if math.isinf(fraction := float(word)):
            raise _too_large(word)
        return fraction
    return float(word.replace(".", "")) if _NOT_FINITE.fullmatch(word) else word


def lookalike_in(text: str) -> tuple[int, str] | None:
    """Where text without quotes has a character that only looks like a sign of YAML, and what to do about it."""
    if not (found := _LOOKALIKE.search(text)):
        return None
    at = found.start(found.lastindex or 0)
    name = f"U+{ord(text[at]):04X} ({unicodedata.name(text[at]).lower()})"
    return at, f"{name} is no sign of YAML. Type the ASCII character, or put the text in straight quotes"


def needs_quotes(text: str) -> bool:
    try:
        return meaning_of(text) != text or lookalike_in(text) is not None or not text.isprintable()
    except ValueError:
        return True


def _too_large(word: str) -> ValueError:
    return ValueError(f"the number {word:.30} is too large. If it is text, put it in quotes")
