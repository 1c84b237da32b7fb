"""Reads a pickle of plain values and byte arrays. Nothing that it names is imported or called."""

import io
import pickle
from typing import Any

from pretrain.errors import InputError


class _Call:
    """Keeps the arguments that the pickle would have given to one of NumPy's constructors."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: tuple) -> None:
        self.arguments = (*self.arguments, *state)


def _encode(text: str, _: str) -> bytes:
    return text.encode("latin1")


_ARRAY_MAKERS = ("_reconstruct", "_frombuffer", "ndarray", "dtype")


class _Unpickler(pickle._Unpickler):  # the one written in C allocates as much as a memo's number asks for
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes in protocol 2
            return _encode
        if module.partition(".")[0] == "numpy" and name in _ARRAY_MAKERS:
            return _Call
        raise pickle.UnpicklingError(f"it would run {module}.{name}")


def load_mapping(content: bytes, name: str) -> dict[str, Any]:
    """Keys become text, and an array of uint8 becomes its bytes, row by row."""
    try:
        loaded = _Unpickler(io.BytesIO(content), encoding="bytes").load()
        return {text_of(key): _bytes_of(value) if isinstance(value, _Call) else value for key, value in loaded.items()}
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError(
            f"{name} is damaged, or holds more than data: {error or 'it is cut'}. Copy it again."
        ) from None


def text_of(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _bytes_of(array: _Call) -> bytes:
    kinds = [text_of(each.arguments[0]) for each in array.arguments if isinstance(each, _Call)]
    if kinds != ["u1"] or any(each is True or each == "F" for each in array.arguments):
        raise ValueError("its array is not rows of uint8")
    return bytes(max((each for each in array.arguments if isinstance(each, bytes | bytearray)), key=len))
