"""Lengths of time and moments, as people write and read them."""

import re
import time
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

LONGEST_DAYS = 366
EXAMPLES = f"like 90s, 30m, 4h or 24:00:00, up to {LONGEST_DAYS}d"
END_EXAMPLES = "a date and a time, like 2031-03-09 08:00, or a length, like 24h"
BY_CAMPAIGN = "campaign"
"""As finish_by: a campaign puts a moment in its place."""
_YEARS = range(2000, 3000)
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_NUMBER = r"\d{1,20}(?:\.\d{1,20})?"
_AMOUNT = rf"({_NUMBER}) *([dhms]) *"


def seconds_in(duration: str | float, needs_unit: bool = False) -> float:
    """`90s`, `1h30m`, `24:00:00`, `2-00:00:00` or seconds. `10:00` means different things to schedulers."""
    text = str(duration).strip()
    if clock := re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}):([0-5]\d):([0-5]\d)", text):
        parts = list(zip(clock.groups("0"), _UNITS, strict=True))
    elif re.fullmatch(f"(?:{_AMOUNT}){{1,4}}", text):
        parts = re.findall(_AMOUNT, text)
    elif re.fullmatch(_NUMBER, text) and not needs_unit:
        parts = [(text, "s")]
    else:
        raise ValueError(duration)
    seconds = sum(float(amount) * _UNITS[unit] for amount, unit in parts)
    if len({unit for _, unit in parts}) < len(parts) or seconds > LONGEST_DAYS * _UNITS["d"]:  # 1h30h is a slip
        raise ValueError(duration)
    return seconds


def moment_in(text: str) -> float:
    # fromisoformat alone would take 08:00.5 for half a second, and a date for its midnight.
    is_whole = re.fullmatch(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|[-+]\d\d(:?[0-5]\d)?)?", text)
    if is_whole and (moment := datetime.fromisoformat(text)).year in _YEARS:
        return moment.timestamp()
    raise ValueError(text)


class End(NamedTuple):
    seconds: float
    is_length: bool
    """Else it is a moment."""


def end_in(text: str) -> End:
    with suppress(ValueError):
        return End(moment_in(text), False)
    if ":" in text or (seconds := seconds_in(text, needs_unit=True)) < 1:  # 08:00:00 may well mean tomorrow morning
        raise ValueError(text)
    return End(seconds, True)


def moment_text(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(moment))


def clock_text(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
