"""Finds the call of train.py in pasted text or a job script, and reads its launcher and its flags."""

import ast
import os
import re
import shlex
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from pretrain.errors import InputError, counted, some_of
from pretrain.settings.timm_flags import CURRENT, FORMER, KNOWN, SHORT

_SCRIPT = re.compile(r"[\w-]*train[\w-]*\.py|distributed_train\.sh")
_TORCHRUN = ("torchrun", "torch.distributed.launch", "torch.distributed.run")
_FLAG = re.compile(r"-+[^\d.]")
_ENDS_A_COMMAND = set(";&|<>\n")


class Command(NamedTuple):
    flags: dict[str, Any]
    """By their names in an args.yaml, with text for values. An unknown flag is as it was typed."""
    gpus: int | None
    """None if it does not show how many processes train."""


def read_command(text: str, origin: str) -> Command:
    commands = list(_commands_in(text, origin))
    calls = [
        (words[: at + 1], words[at + 1 :])
        for words in commands
        for at, word in enumerate(words)
        if _SCRIPT.fullmatch(os.path.basename(word)) and words[0] not in ("echo", "cp", "cat", "chmod")
    ]
    if len(calls) > 1:
        raise InputError(f"{origin} has {counted(len(calls), 'call')} of a training script. Give one at a time.")
    if not calls:
        if len(commands) == 1 and _FLAG.match(commands[0][0]):
            return Command(_flags_in(commands[0]), None)
        raise InputError(f"{origin} is neither an args.yaml of timm nor a command with train.py in it. Give either.")
    ((launcher, words),) = calls
    if launcher[-1].endswith(".sh"):
        if not words or _FLAG.match(words[0]):
            raise InputError(f"{origin}: distributed_train.sh takes the number of GPUs first. Add it.")
        return Command(_flags_in(words[1:]), _count(words[0]))
    return Command(_flags_in(words), _processes_of(launcher[:-1]))


def _commands_in(text: str, origin: str) -> Iterator[list[str]]:
    text = re.sub(r"\\[^\S\n]*\n", " ", "\n".join(text.replace("\u00a0", " ").splitlines()))
    text = re.sub(r"(?m)(^|\s)#.*|(?<=\s)\d(?=>)", r"\1", text)  # shlex would take a comment's line end along
    # A paste may lose its backslashes, or its line ends.
    text = re.sub(r"(?<!\s)[^\S\n]*\n\s*+(?=-)|\s\\\s", " ", text)
    if typeset := re.search("(?<!\\S)[\u2010-\u2015\u2212]\\S+|\\S*[\u2018-\u201d]\\S*", text):
        raise InputError(f'{origin}: {typeset[0]} has a dash or a quote of a word processor. Type -- or " instead.')
    lexer = shlex.shlex(text, posix=True, punctuation_chars="".join(_ENDS_A_COMMAND))
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    try:
        words = list(lexer)
    except ValueError:
        raise InputError(f"{origin} ends within quotes, or after a backslash. Is a part missing?") from None
    for is_between, command in groupby(words, lambda word: bool(word) and set(word) <= _ENDS_A_COMMAND):
        if not is_between:
            yield list(command)


def _processes_of(launcher: list[str]) -> int | None:
    names = [os.path.basename(word) for word in launcher if not re.match(r"\w+=|\$$", word)]
    if not set(names) & set(_TORCHRUN):
        is_alone = all(re.fullmatch(r"python[\d.]*|nohup|time|exec|-u", name.lstrip("!")) for name in names)
        return 1 if is_alone else None
    options = dict(re.findall(r"--(nproc|nnode)[\w-]*[ =](\S+)", " ".join(launcher)))
    each, nodes = (_count(options.get(name, "1")) for name in ("nproc", "nnode"))
    return each and nodes and each * nodes


def _count(word: str) -> int | None:
    """None for `gpu`, `1:4` or a shell variable."""
    return int(word) if re.fullmatch(r"[1-9][0-9]{0,5}", word) else None


def _flags_in(words: list[str]) -> dict[str, Any]:
    """As argparse would, but it goes on after a flag that it does not know, and keeps that flag's values."""
    groups: list[tuple[str, list[str]]] = [("", [])]
    for word in words:
        if _FLAG.match(word):
            flag, *values = word.split("=", 1) if not re.fullmatch(r"-[bj]\d+", word) else (word[:2], word[2:])
            groups.append((flag, values))
        else:
            groups[-1][1].append(word)
    flags, bare = dict[str, Any](), groups.pop(0)[1]
    for flag, values in groups:
        default = KNOWN.get(name := _name_of(flag))
        if default is None:
            flags[flag] = " ".join(values) or True
        elif default is False or (name == "torchcompile" and not values):
            flags[name] = default is False or "inductor"
            bare += values
        elif isinstance(default, dict):
            flags[name] = dict(_keyword(flag, each) for each in values if each)
        elif not values:
            raise InputError(f"{flag} needs a value.")
        elif isinstance(default, list):
            flags[name] = values
        else:
            flags[name] = values[0]
            bare += values[1:]
    if len(bare) > 1 or (bare and "data_dir" in flags):
        raise InputError(f"train.py takes one data folder, and cannot place {some_of(bare)}. Is a flag missing?")
    return flags | ({"data": bare[0]} if bare else {})


def _name_of(flag: str) -> str:
    """Empty if there is none. Like argparse, it takes any beginning that only one flag has."""
    if flag in SHORT or not flag.startswith("--"):
        return SHORT.get(flag, "")
    if (spelt := flag[2:].replace("-", "_")) in KNOWN:
        return spelt
    for names in (CURRENT, FORMER):
        if len(matches := [name for name in names if name.startswith(spelt)]) > 1:
            raise InputError(f"{flag} could be {some_of(map(flag_of, sorted(matches)), 5)}. Write it in full.")
        if matches:
            return matches[0]
    return ""


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}" if name in KNOWN else name


def _keyword(flag: str, word: str) -> tuple[str, Any]:
    name, has_value, text = word.partition("=")
    if not has_value:
        raise InputError(f"{flag} takes words like name=value, not {word}.")
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        value = text
    return name, value
