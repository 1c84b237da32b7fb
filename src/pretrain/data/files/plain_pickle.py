"""Reads a pickle of plain values and byte arrays. Nothing that it names is imported or called, not even NumPy."""

import io
import pickle
import pickletools
import struct
from dataclasses import dataclass
from typing import Any

from pretrain.data.limits import LONGEST_CLASS_NAME, MOST_PICKLE_STEPS
from pretrain.errors import InputError

_ARRAY_MAKERS = ("_reconstruct", "_frombuffer", "ndarray", "dtype")
# Where the steps that hash values find them on the stack.
_KEYS = {pickle.SETITEM: slice(-2, -1), pickle.ADDITEMS: slice(None), pickle.FROZENSET: slice(None)}
_KEYS |= dict.fromkeys((pickle.SETITEMS, pickle.DICT), slice(0, None, 2))


@dataclass(eq=False, repr=False)
class _Call:
    """Stands in for a function. It keeps the arguments, and the state that the result would have been given."""

    function: str
    arguments: Any = None
    state: Any = None

    def __call__(self, *arguments: Any) -> "_Call":
        if len(arguments) > 4:
            raise ValueError(f"it gives {self.function} too many arguments")
        return _Call(self.function, arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _with_text_keys(step: bytes) -> Any:
    def load(unpickler: Any) -> None:
        for key in unpickler.stack[_KEYS[step]]:
            text_of(key)  # hashing a tuple that nests without end would hang or crash
        pickle._Unpickler.dispatch[step[0]](unpickler)

    return load


class _Unpickler(pickle._Unpickler):
    """The one written in Python, since that in C allocates as much as a memo's number asks for."""

    dispatch = pickle._Unpickler.dispatch | {step[0]: _with_text_keys(step) for step in _KEYS}

    def find_class(self, module: str, name: str) -> _Call:
        if (module, name) == ("_codecs", "encode") or (module.partition(".")[0] == "numpy" and name in _ARRAY_MAKERS):
            return _Call(name)
        raise ValueError(f"it would run {module}.{name}")


def load_mapping(content: bytes, name: str) -> dict[str, Any]:
    """Its keys are text. Its values may hold each other in circles, so look at them without recursion."""
    try:
        for count, _ in enumerate(pickletools.genops(content)):  # which also refuses a length that the file lacks
            if count >= MOST_PICKLE_STEPS:
                raise ValueError(f"it has over {MOST_PICKLE_STEPS:,} pickle opcodes")
        loaded = _Unpickler(io.BytesIO(content), encoding="bytes").load()
        return {text_of(key): value for key, value in loaded.items()}
    except (ValueError, pickle.UnpicklingError) as error:
        cause = str(error)
    except (LookupError, TypeError, AttributeError, OverflowError, EOFError, struct.error):
        cause = "it does not unpickle to a dictionary"
    raise InputError(f"{name} is damaged, or holds more than data: {cause:.200}. Copy it again.")


def text_of(value: Any) -> str:
    match value:
        case _Call("encode", (str(text), _)) if len(text) <= LONGEST_CLASS_NAME:
            value = _bytes_of(value)
    if not isinstance(value, str | bytes) or len(value) > LONGEST_CLASS_NAME:
        raise ValueError("a key or a name in it is not a short string")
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
