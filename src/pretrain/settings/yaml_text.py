"""YAML in and out: from a file or a flag, with a message that says where it is wrong, and back to text."""

import codecs
import math
import os
import stat
from pathlib import Path
from typing import Any

import yaml

from pretrain.errors import InputError, printable
from pretrain.settings.limits import MOST_BYTES, Amount
from pretrain.settings.yaml_reader import Located, Reader
from pretrain.settings.yaml_words import Numeral, needs_quotes


def parse_yaml(content: str | bytes, origin: str, amount: Amount | None = None) -> Any:
    """Bytes are a file's, and text is a flag's. `amount` is what has been read before, towards the same limits."""
    file, amount = origin if isinstance(content, bytes) else None, amount or Amount()
    text, reader = content if isinstance(content, str) else _decoded(content, origin), None
    try:
        amount.add(Amount(bytes=len(content)))
        return (reader := Reader(text, file, amount)).document()
    except yaml.MarkedYAMLError as error:
        line, problem = _explained(error)
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position)
        problem = f"the control character U+{error.character:04X} cannot stand in YAML. Save it as UTF-8 text"
    except (ValueError, OverflowError) as error:
        # PyYAML leaves an escape such as "\Ufffffff0" to chr().
        line, problem = (reader.line, "an escape is no character. Use single quotes") if reader else (0, str(error))
    raise InputError(printable(f"{origin}{f':{line + 1}' if file else ''}: {problem}{'.' * (problem[-1] != '?')}"))


def _explained(error: yaml.MarkedYAMLError) -> tuple[int, str]:
    """The line from 0, and the problem."""
    mark, problem = error.problem_mark or error.context_mark, str(error.problem)
    assert mark is not None
    if "'\\t'" in problem and "escape" not in problem:
        return mark.line, "here is a tab. Indent and separate with spaces, not tabs"
    if "escape" in problem or "hexadecimal" in problem:
        return mark.line, f"{problem}. For a backslash, use single quotes"
    if error.context_mark and error.context_mark.line != mark.line:  # what was left open, or indented otherwise
        return mark.line, f"{problem}, {error.context} from line {error.context_mark.line + 1}"
    return mark.line, problem


def _decoded(content: bytes, name: str) -> str:
    encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from None


def bytes_of(path: str | Path, name: str) -> bytes:
    """Never waits for a pipe, nor reads without end."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise InputError(f"{name} is no plain file, and it has to be read more than once. Write it to one.")
        with open(path, "rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}.") from None
    if len(content) > MOST_BYTES:
        raise InputError(f"{name} is larger than {MOST_BYTES >> 20} MiB, the limit for YAML. Is it the right file?")
    return content


def read_config(path: str, amount: Amount | None = None) -> Located:
    if not isinstance(content := parse_yaml(bytes_of(path, path), path, amount), Located):
        raise InputError(f"{path} holds no settings. Write lines such as `run_dir: runs/first`.")
    return content


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar(self.DEFAULT_SCALAR_TAG, data, '"' if needs_quotes(data) else None)


_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(Located, _Dumper.represent_dict)
_Dumper.add_representer(Numeral, lambda dumper, number: dumper.represent_int(int(number)))


def dump_yaml(values: dict[str, Any]) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def dump_line(value: Any) -> str:
    listed = yaml.dump(
        [value], None, _Dumper, default_flow_style=True, width=math.inf, sort_keys=False, allow_unicode=True
    )
    return listed[1:-2]
