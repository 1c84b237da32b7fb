"""Lengths of time, as people write and read them."""

import re

LONGEST_DAYS = 366
EXAMPLES = f"like 90s, 30m, 4h or 24:00:00, up to {LONGEST_DAYS}d"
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


def clock_text(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
