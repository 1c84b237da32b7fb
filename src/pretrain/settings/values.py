"""Checks one value against the type of its setting, and says in words what a type allows.

jsonargparse checks the arguments of a class_path, but not the settings. It ignores a Range, and its own ranges read
`limit_val_batches: 1.0` as one batch and let infinity pass. Taught ours, it needs as much code as this and makes a
run's check take 10 ms instead of 0.7 ms, so that a campaign of 1,000 runs would wait 10 s for each pass over them.
"""

import json
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pretrain.settings.yaml_text import Numeral

_PLAIN = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    dict: "a mapping",
    NoneType: "null",
}


def choices_of(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def converted(value: Any, hint: Any) -> Any:
    """The value as that type, or a ValueError."""
    for choice in choices_of(hint):
        try:
            return _converted(value, choice)
        except (ValueError, TypeError, OverflowError):
            continue
    raise ValueError(value)


def _converted(value: Any, hint: Any) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        number = _converted(value, arguments[0])
        if arguments[1].allows(number):
            return number
    elif origin is Literal:
        if any(value == choice and type(value) is type(choice) for choice in arguments):
            return value
    elif origin in (list, tuple):
        if isinstance(value, list | tuple):
            fixed = origin is tuple and ... not in arguments
            hints = arguments if fixed else arguments[:1] * len(value)
            return origin(converted(*pair) for pair in zip(value, hints, strict=True))
    elif hint is dict:
        if isinstance(value, dict):
            return json.loads(json.dumps(value))  # plain values only, since checkpoints carry them
    elif hint in (int, float) and type(value) in (int, Numeral):
        return hint(value)
    elif hint is int and type(value) is float and value.is_integer() and value >= 1000:  # written as 1e5
        return int(value)
    elif type(value) is hint:
        return value
    raise ValueError(value)


def describe(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return ", or ".join(map(describe, arguments))
    if origin is Annotated:
        return f"{describe(arguments[0])} {arguments[1]}"
    if origin is Literal:
        return " | ".join(dict.fromkeys(map(str, arguments)))
    if origin in (list, tuple):
        length = f" of {len(arguments)}" if origin is tuple and ... not in arguments else ""
        return f"a list{length}, each {describe(arguments[0])}"
    return _PLAIN[hint]


def words_of(hint: Any) -> list[str]:
    """The fixed words that a type accepts."""
    return [str(word) for choice in choices_of(hint) if get_origin(choice) is Literal for word in get_args(choice)]
