"""Which source, split and part the command line of `pretrain data` means."""

from argparse import Namespace
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

from pretrain.data.drawn import DrawnSource
from pretrain.data.opening import open_source, splits_of
from pretrain.data.source import Source
from pretrain.data.split_names import Split, names_of, split_in, split_named
from pretrain.data.splits import name_of
from pretrain.data.subset import subset
from pretrain.errors import InputError
from pretrain.formulas import NAMED_FORMULAS
from pretrain.settings.data import SourceSetting
from pretrain.settings.layers import layers_from
from pretrain.settings.resolve import resolve
from pretrain.settings.tables import TABLE_OPTIONS, table_in, with_options
from pretrain.settings.yaml_text import parse_yaml


@dataclass(frozen=True)
class Request:
    setting: SourceSetting
    split: Split | None
    """None for a source that is one split, of whatever kind."""
    classes: int | None = None
    instances: int | None = None
    seed: int | None = None
    key: str = "SOURCE"

    @property
    def name(self) -> str:
        return name_of(self.setting)

    @property
    def role(self) -> Split:
        chosen = (table_in(self.setting) or {}).get("split_values", "")
        return self.split or split_in(chosen) or split_in(Path(self.name).name) or "train"

    def open(self) -> Source:
        if not (isinstance(self.setting, str) and self.setting in NAMED_FORMULAS):
            return self.part_of(open_source(self.setting, self.key, self.split))
        # Told its size, a formula searches no more classes than are wanted.
        sizes = {"classes": self.classes, "instances": self.instances if self.seed is None else None}
        source = DrawnSource(NAMED_FORMULAS[self.setting](**{name: size for name, size in sizes.items() if size}))
        return source if self.seed is None else self.part_of(source)

    def part_of(self, source: Source) -> Source:
        if not (self.classes or self.instances):
            return source
        if not len(part := subset(source, self.instances, self.seed, self.classes)):
            raise InputError(f"the first {self.classes:,} classes have no images. Raise --classes.")
        return part


def is_config(source: str) -> bool:
    return source.endswith((".yaml", ".yml"))


def requests_of(options: Namespace, settings: list[str]) -> list[Request]:
    """One for each split that is meant, the training set first."""
    if not (text := options.source):
        raise InputError("SOURCE is empty. Is a shell variable not set?")
    part: list = [getattr(options, name, None) for name in ("classes", "instances", "seed")]
    of_table = {name: value for name in TABLE_OPTIONS if (value := getattr(options, name)) is not None}
    wanted = split_named(options.split or "")
    if is_config(text):
        for name in of_table:
            raise InputError(f"{text} is a config, so say which table --{name} is for, as in --data.train.{name}.")
        found = _of_config(text, settings, part)
    else:
        setting = parse_yaml(text, "SOURCE") if text.startswith("{") and ":" in text else text
        setting = with_options(setting, of_table) if of_table else setting
        if not (found := [Request(setting, split, *part) for split in splits_of(setting, wanted)]):
            return [Request(setting, None, *part)]
    if not options.split:
        return found
    splits = [str(request.split) for request in found]
    if not wanted or not (fitting := names_of(wanted, splits)):
        raise InputError(f"{text} has no split {options.split}. Give --split {' or '.join(splits)}.")
    return [found[splits.index(fitting[0])]]


def _of_config(config: str, settings: list[str], part: list) -> list[Request]:
    data = resolve(layers_from(["--config", config, *settings])).settings.data
    found = [
        replace(Request(setting, split, *part), key=f"data.{split}")
        for split in get_args(Split)
        if (setting := getattr(data, split))
    ]
    if not found:
        raise InputError(f"{config} names no source. Set data.train in it.")
    if data.train and data.images_per_class and not found[0].instances:
        found[0] = replace(found[0], instances=data.images_per_class, seed=data.images_per_class_seed)
    return found
