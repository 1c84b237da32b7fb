"""Makes the object that a `class_path` and its `init_args` describe."""

import importlib
import inspect
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pretrain.errors import InputError, RunError, gist_of, printable, suggest
from pretrain.settings.layers import UnknownNameError

_PARTS = {"class_path", "init_args", "dict_kwargs"}
_NOT_THE_USERS = ("<", f"{Path(__file__).parent.parent}/", f"{sysconfig.get_path('stdlib')}/")


def import_class(class_path: Any, bases: tuple[type, ...], key: str) -> type:
    if os.getcwd() not in sys.path:  # a class_path may name a file in the current folder
        sys.path.append(os.getcwd())
    module_name, _, name = str(class_path).rpartition(".")
    try:
        with naming_the_line(f"{key}: cannot import {class_path}"):
            module = importlib.import_module(module_name)
    except (ImportError, ValueError, TypeError) as error:
        fix = "Write module.Class, where the module is installed or is a .py file in the current folder."
        raise InputError(f"{key}: cannot import {class_path} ({error}). {fix}") from None
    found = getattr(module, name, None)
    if found is None:
        raise InputError(f"{key}: {module_name} has no {name}.{suggest(name, dir(module))}")
    if not (isinstance(found, type) and issubclass(found, bases)) or inspect.isabstract(found):
        wanted = " or ".join(base.__name__ for base in bases)
        raise InputError(f"{key}: {class_path} must be a subclass of {wanted}, with no abstract method left.")
    return found


def named_by(kind: type, **offered: Any) -> dict[str, Any]:
    """Those of the offered arguments that the class's constructor names."""
    return {name: value for name, value in offered.items() if name in inspect.signature(kind).parameters}


def _takes_none(kind: type, name: str) -> bool:
    """Elsewhere null clears a setting, which leaves its default."""
    parameter = inspect.signature(kind).parameters.get(name)
    return bool(parameter and re.search("None|Optional|Any|_empty", str(parameter.annotation)))


def _in_short(message: str, kind: type, arguments: dict[str, Any]) -> str:
    """Of a union, jsonargparse lists every failure of every member."""
    if union := re.match(r'Parser key "init_args\.(\w+)": Does not validate .*? Subtypes: \[(.*?)\] Errors', message):
        types = re.sub(r"<class '(\w+)'>", r"\1", union[2])
        return f"{kind.__name__}'s {union[1]} cannot be {arguments[union[1]]!r}. It takes one of: {types}."
    return message


def instantiate(spec: dict[str, Any], bases: tuple[type, ...], key: str, **given: Any) -> Any:
    """`given` are the arguments that do not come from the user. `dict_kwargs` go unchecked, as in LightningCLI."""
    from jsonargparse import ArgumentError, ArgumentParser

    arguments, unchecked = spec.get("init_args") or {}, spec.get("dict_kwargs") or {}
    is_sound = isinstance(arguments, dict) and isinstance(unchecked, dict) and set(spec) <= _PARTS
    if "class_path" not in spec or not is_sound:
        raise InputError(f"{key} needs a class_path, and its settings under init_args, but has: {', '.join(spec)}.")
    found = import_class(spec["class_path"], bases, key)
    arguments = {name: value for name, value in arguments.items() if value is not None or _takes_none(found, name)}
    parser = ArgumentParser(exit_on_error=False)
    added = parser.add_class_arguments(found, "init_args", fail_untyped=False, skip=set(given), instantiate=False)
    known = {name.split(".")[1] for name in added}
    for name in sorted(arguments.keys() - known):
        message = f"{key}: {found.__name__} has no argument {name}.{suggest(name, known)}"
        raise UnknownNameError(message, key.replace("class_path", "init_args"), name)
    try:
        parsed = parser.parse_object({"init_args": arguments} if arguments else {})
    except ArgumentError as error:
        raise InputError(f"{key}: {_in_short(' '.join(str(error).split()), found, arguments)}") from None
    with naming_the_line(f"{key}: cannot make {spec['class_path']}"):
        made = parser.instantiate(parsed)
        return found(**given, **unchecked, **{name: made["init_args"][name] for name in arguments})


@contextmanager
def naming_the_line(what: str, otherwise: str = "") -> Iterator[None]:
    """An error in a user's own file is bad input, which no restart cures. So is any other, given `otherwise`, a fix."""
    try:
        yield
    except (RunError, MemoryError):
        raise
    except Exception as error:
        places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        cause = gist_of(error)
        if isinstance(error, SyntaxError) and error.filename:
            places, cause = [*places, (error.filename, error.lineno)], error.msg
        own = [f"{file}:{line}: " for file, line in places if _is_the_users(file)]
        if not (own or otherwise):
            raise
        where, fix = (own[-1], "Correct that line") if own else ("", otherwise)
        raise InputError(printable(f"{what}: {where}{type(error).__name__}: {cause}. {fix}.")) from error


def _is_the_users(file: str) -> bool:
    return not file.startswith(_NOT_THE_USERS) and not re.search("/(site|dist)-packages/", file)
