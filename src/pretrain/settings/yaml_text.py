"""YAML as people write it: `1e-3` is a number, `24:00:00` is text, and keys remember their line."""

import re
from pathlib import Path
from typing import Any

import yaml

from pretrain.errors import InputError
from pretrain.paths import missing_path


class Located(dict):
    """A mapping that knows on which line each of its keys stood."""

    lines: dict[Any, int]


class _Loader(yaml.SafeLoader):
    def construct_located(self, node: yaml.MappingNode) -> Located:
        lines: dict[Any, int] = {}
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in lines:
                    problem = f"'{key.value}' already stands on line {lines[key.value]}; keep one of the two"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                lines[key.value] = key.start_mark.line + 1
        mapping = Located(self.construct_mapping(node, deep=True))
        mapping.lines = lines
        return mapping

    def construct_number(self, node: yaml.ScalarNode) -> int | float | str:
        # YAML 1.1 would read 24:00:00 in base 60 and 010 in base 8.
        if ":" in node.value:
            return node.value
        if node.tag.endswith("float"):
            return self.construct_yaml_float(node)
        return int(node.value) if node.value.isdecimal() else self.construct_yaml_int(node)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


for _class in (_Loader, _Dumper):
    _class.add_implicit_resolver(
        "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
    )
_Loader.add_constructor("tag:yaml.org,2002:map", _Loader.construct_located)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f"{origin}:{mark.line + 1}" if mark and isinstance(text, bytes) else origin
        fix = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        raise InputError(f"{where}: {error.problem}.{fix}") from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"{origin} is not UTF-8 text (see byte {error.position}). Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{origin} is not valid YAML: {error}.") from None


def read_config(name: str) -> Located:
    path = Path(name).expanduser()
    try:
        content = parse_yaml(path.read_bytes(), name)
    except FileNotFoundError:
        raise missing_path("the config", path) from None
    except OSError as error:
        raise InputError(f"cannot read the config {name}: {error.strerror}.") from None
    if not isinstance(content, Located):
        raise InputError(f"{name} holds no settings. Write lines such as `run_dir: runs/first`.")
    return content


def dump_yaml(values: dict[str, Any]) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
