"""Expands a pattern such as train-{000..146}.tar, unless it names too many files."""

import re

from braceexpand import braceexpand

from pretrain.data.limits import MOST_SHARDS
from pretrain.errors import InputError

_TOKEN = re.compile(r"\\.|\{(-?\d+|[A-Za-z])\.\.(-?\d+|[A-Za-z])(?:\.\.-?(\d+))?\n?\}|[{,}]", re.DOTALL)


def expand_braces(pattern: str) -> list[str]:
    try:
        # braceexpand lists each range whole before it gives the first name, so they are counted here.
        if _count(pattern) > MOST_SHARDS:
            raise InputError(f"{pattern} names over {MOST_SHARDS:,} shards. Correct the range.")
        return list(braceexpand(pattern))
    except (ValueError, IndexError, RecursionError):
        raise InputError(f"the braces in {pattern} do not match. Write them as {{000..099}}.") from None


def _count(pattern: str) -> int:
    """For each open brace, it keeps the names of the choices before the last comma, and of the one after it."""
    before, after = [0], [1]
    for token in _TOKEN.finditer(pattern):
        if token[1]:
            first, last = (ord(end) if end.isalpha() else int(end) for end in token.group(1, 2))
            after[-1] *= abs(last - first) // (int(token[3] or 1) or 1) + 1
        elif token[0] == "{":
            before.append(0)
            after.append(1)
        elif token[0] == "," and len(after) > 1:
            before[-1], after[-1] = before[-1] + after[-1], 1
        elif token[0] == "}":
            names = before.pop() + after.pop()
            after[-1] *= names
    (names,) = after
    return names
