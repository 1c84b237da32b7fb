"""Reads a pickle of plain values and byte arrays. It follows the steps itself, so nothing that they name is called.

An Unpickler with a narrow `find_class` would be as safe, but allocates what a length or a memo's number asks for, and
hashes keys that nest without end.
"""

import pickletools
from dataclasses import dataclass
from typing import Any

from pretrain.data.limits import LONGEST_CLASS_NAME, MOST_PICKLE_STEPS
from pretrain.errors import InputError

_NUMBERS = {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "FLOAT", "BINFLOAT"}
_TEXTS = {"UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"}
_LITERALS = _NUMBERS | _TEXTS | {"BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8", "NONE"}
_PYTHON_2_TEXTS = {"STRING", "BINSTRING", "SHORT_BINSTRING"}
_OPERANDS = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2, "BUILD": 1}
_OPERANDS |= {"REDUCE": 2, "STACK_GLOBAL": 2}
_TO_THE_MARK = {"TUPLE", "LIST", "DICT", "APPENDS", "SETITEMS"}
_ARRAY_MAKERS = ("_reconstruct", "_frombuffer", "ndarray", "dtype")


@dataclass(eq=False, repr=False)
class _Call:
    """What the pickle would have called, with its arguments, and the state that it would have given the result."""

    function: str
    arguments: Any = None
    state: Any = None


def load_mapping(content: bytes, name: str) -> dict[str, Any]:
    """Its keys are text. Its values may hold each other in circles, so look at them without recursion."""
    try:
        if isinstance(loaded := _follow(content), dict):
            return loaded
        cause = "it is no dictionary"
    except ValueError as error:
        cause = str(error)
    except (LookupError, TypeError, AttributeError, OverflowError):
        cause = "its steps make no sense"
    raise InputError(f"{name} is damaged, or holds more than data: {cause:.200}. Copy it again.")


def text_of(value: Any) -> str:
    match value:
        case _Call("encode", (str(text), _)) if len(text) <= LONGEST_CLASS_NAME:
            value = _bytes_of(value)
    if not isinstance(value, str | bytes) or len(value) > LONGEST_CLASS_NAME:
        raise ValueError("a name in it is no short text")
    return value.decode() if isinstance(value, bytes) else value


def array_of(value: Any) -> tuple[tuple, bytes | bytearray]:
    """The shape and the bytes of an array of uint8 that lies row by row."""
    match value:
        case _Call("_reconstruct", _, (1, tuple(shape), _Call("dtype", ("u1" | b"u1", *_)), 0, content)):
            return shape, _bytes_of(content)
        case _Call("_frombuffer", (content, _Call("dtype", ("u1", *_)), tuple(shape), "C")):
            return shape, _bytes_of(content)
    raise ValueError("it is no array of uint8 in rows")


def _bytes_of(value: Any) -> bytes | bytearray:
    match value:
        case bytes() | bytearray():
            return value
        case _Call("encode", (str(text), "latin1")):  # how Python 3 writes bytes in protocol 2
            return text.encode("latin1")
    raise ValueError("its array has no bytes")


def _follow(content: bytes) -> Any:
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}
    for count, (opcode, argument, _) in enumerate(pickletools.genops(content)):
        if count >= MOST_PICKLE_STEPS:
            raise ValueError(f"it has over {MOST_PICKLE_STEPS:,} steps")
        if (step := opcode.name) in _LITERALS:
            stack.append(argument)
        elif step in ("PUT", "BINPUT", "LONG_BINPUT", "MEMOIZE"):
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif step in ("GET", "BINGET", "LONG_BINGET"):
            stack.append(memo[argument])
        elif step == "MARK":
            marks.append(len(stack))
        elif step not in ("PROTO", "FRAME", "STOP"):
            first = marks.pop() if step in _TO_THE_MARK else len(stack) - _OPERANDS.get(step, 0)
            if first < (marks[-1] if marks else 0):
                raise IndexError
            operands, stack[first:] = stack[first:], []
            stack.append(_result(step, argument, operands, stack))
    (loaded,) = stack
    return loaded


def _result(step: str, argument: Any, operands: list[Any], stack: list[Any]) -> Any:
    """A step that changes a value takes that from the stack, and returns it."""
    match step:
        case "NEWTRUE" | "NEWFALSE":
            return step == "NEWTRUE"
        case "EMPTY_TUPLE" | "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
            return tuple(operands)
        case "EMPTY_LIST" | "LIST":
            return operands
        case "APPEND" | "APPENDS":
            list.extend(stack[-1], operands)
            return stack.pop()
        case "EMPTY_DICT" | "DICT" | "SETITEM" | "SETITEMS":
            mapping = stack.pop() if step.startswith("SET") else {}
            dict.update(mapping, zip(map(text_of, operands[::2]), operands[1::2], strict=True))
            return mapping
        case "GLOBAL" | "STACK_GLOBAL":
            return _named(*map(text_of, operands or argument.split(" ", 1)))
        case "REDUCE":
            return _Call(operands[0].function, operands[1])
        case "BUILD":
            stack[-1].state = operands[0]
            return stack.pop()
    if step in _PYTHON_2_TEXTS:
        return argument.encode("latin1")
    raise ValueError(f"it has the step {step}")


def _named(module: str, name: str) -> _Call:
    if (module, name) == ("_codecs", "encode") or (module.partition(".")[0] == "numpy" and name in _ARRAY_MAKERS):
        return _Call(name)
    raise ValueError(f"it would run {module}.{name}")
