"""Lengths of time, as people write and read them."""

import re

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_AMOUNT = r"(\d+(?:\.\d+)?)([dhms])"


def seconds_in(duration: str | float) -> float:
    """`90s`, `1h30m`, `24:00:00`, `2-00:00:00` or seconds. `10:00` means different things to schedulers."""
    text = str(duration).replace(" ", "")
    if clock := re.fullmatch(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)", text):
        return sum(int(part or 0) * unit for part, unit in zip(clock.groups(), _UNITS.values(), strict=True))
    if re.fullmatch(f"(?:{_AMOUNT})+", text):
        return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_AMOUNT, text))
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    raise ValueError(duration)


def clock_text(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
