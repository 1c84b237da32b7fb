"""Expands a pattern such as train-{000..146}.tar, unless it names too many files."""

import re
from itertools import islice

from braceexpand import braceexpand

from pretrain.data.limits import MOST_SHARDS
from pretrain.errors import InputError

_RANGE = re.compile(r"\{(-?\d+)\.\.(-?\d+)(?:\.\.-?(\d+))?\n?\}")


def expand_braces(pattern: str) -> list[str]:
    try:
        # braceexpand lists each range whole before it gives the first name.
        spans = [abs(int(last) - int(first)) // (int(step or 1) or 1) for first, last, step in _RANGE.findall(pattern)]
        if max(spans, default=0) < MOST_SHARDS:
            names = list(islice(braceexpand(pattern), MOST_SHARDS + 1))
            if len(names) <= MOST_SHARDS:
                return names
    except (ValueError, RecursionError):
        raise InputError(f"the braces in {pattern} do not match. Write them as {{000..099}}.") from None
    raise InputError(f"{pattern} names over {MOST_SHARDS:,} shards. Correct the range.")
