"""The list of settings that `--help` prints, from the docstrings in the schema."""

import ast
import inspect
import json
import textwrap
from functools import cache
from itertools import pairwise

from pretrain.settings.keys import KEYS
from pretrain.settings.tables import TABLE_OPTIONS
from pretrain.settings.values import describe


@cache
def _docstrings(section: type) -> dict[str, str]:
    (definition,) = ast.parse(inspect.getsource(section)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): ast.literal_eval(below.value)
        for field, below in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr)
    }


def settings_help() -> str:
    entries = []
    for key in KEYS.values():
        text = f"{_docstrings(key.section)[key.name.rpartition('.')[2]]} ({describe(key.hint)})"
        entries.append(f"  --{key.name} {json.dumps(key.default)}")
        entries += textwrap.wrap(" ".join(text.split()), 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
        if key.name == "data.train":
            for name, text in TABLE_OPTIONS.items():
                entries += [f"  --{key.name}.{name} null", f"      Of a table, also as data.val or data.test: {text}."]
    return "\n".join(entries)
