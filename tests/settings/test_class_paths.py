import sys
from pathlib import Path

import pytest

from pretrain.errors import InputError
from pretrain.settings.class_paths import instantiate
from pretrain.settings.keys import KEYS, flat_values
from pretrain.settings.layers import layers_from
from pretrain.settings.resolve import resolve
from pretrain.settings.values import choices_of

TAKE_A_CLASS = [key.name for key in KEYS.values() if key.hint is not dict and dict in choices_of(key.hint)]
SPEC = {"class_path": "x.Y", "init_args": {"width": 3}}


def values_of(config, *flags):
    Path("a.yaml").write_text(config)
    return flat_values(resolve(layers_from(["--config", "a.yaml", *flags])).settings)


@pytest.mark.parametrize("key", TAKE_A_CLASS)
def test_a_class_is_named_in_yaml_or_by_flags_in_any_order(key):
    name, argument = f"--{key}.class_path=x.Y", f"--{key}.init_args.width=3"
    other = f"{key}: {{class_path: x.Other, init_args: {{depth: 1}}}}"
    assert values_of(f"{key}: {SPEC}")[key] == SPEC
    assert values_of(f"{key}.init_args.width: 3\n{key}: {{class_path: x.Y}}")[key] == SPEC
    assert values_of(f"{key}.class_path: x.Y", argument)[key] == SPEC
    assert values_of(other, name, argument)[key] == values_of(other, argument, name)[key] == SPEC
    assert values_of(other, name, argument, f"--{key}.class_path=x.Z")[key] == {"class_path": "x.Z"}
    with pytest.raises(InputError, match=f"the command line: .* Name one in {key}.class_path"):
        values_of("run_dir: a", argument)
    with pytest.raises(InputError, match=r"a\.yaml:3: .* belong under init_args"):
        values_of(f"{key}:\n  class_path: x.Y\n  width: 3")


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("x = 1\nclass Y(:\n    pass", "SyntaxError"),
        ("x = 1\nimport not_installed", "ModuleNotFoundError: No module named 'not_installed'"),
        ("import json\njson.loads('')", "JSONDecodeError"),
        ("class Y:\n    def __init__(self, width: int): width / 0", "ZeroDivisionError: division by zero"),
    ],
)
def test_an_error_in_a_users_file_is_named_with_its_line(code, cause, monkeypatch):
    Path("x.py").write_text(code)
    monkeypatch.syspath_prepend(Path.cwd())
    with pytest.raises(InputError) as error:
        instantiate(SPEC, (object,), "data.train")
    sys.modules.pop("x", None)
    assert f"x.Y: {Path.cwd()}/x.py:2: {cause}" in str(error.value)
