"""Which images the SOURCE of `pretrain data` means: a source, or those of a config or a run, and which part."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import get_args

from pretrain.data.files.split_names import Split, names_of, split_in, split_named
from pretrain.data.opening import open_for, open_source, splits_of
from pretrain.data.source import Source
from pretrain.data.sources.formula import DrawnSource
from pretrain.data.splits import name_of, training_parts
from pretrain.data.subset import subset
from pretrain.errors import InputError
from pretrain.formulas import NAMED_FORMULAS
from pretrain.host.paths import user_path
from pretrain.recovery.history import History
from pretrain.runs.folder import RunFolder
from pretrain.settings.data import DataSettings, SourceSetting
from pretrain.settings.layers import layers_from
from pretrain.settings.measuring import as_measured
from pretrain.settings.resolve import resolve
from pretrain.settings.schema import Settings
from pretrain.settings.tables import TABLE_OPTIONS, table_in, with_options
from pretrain.settings.yaml_text import parse_yaml

_PARTS: dict[str, Split] = {"trained": "train", "held_out": "val"}
"""What data.train is cut into, and what each serves as."""


@dataclass(frozen=True)
class Cut:
    """One side of what a run does with data.train."""

    data: DataSettings
    part: str
    fingerprint: str | None = None
    """Of what the run trained on, if one has begun."""

    def open(self, needs_labels: bool) -> Source:
        parts = training_parts(self.data, lambda: self.fingerprint, needs_labels)
        if self.fingerprint not in (None, parts.used.fingerprint()):
            raise InputError(
                "data.train is not what the run trained on, so the run's split cannot be repeated. Restore the files. "
                "To split the data as it is now, give a copy of the run's config.yaml."
            )
        if (source := parts.used if self.part == "trained" else parts.held_out) is None:
            cause = "data.val is set" if self.data.val else "data.held_out_share is 0"
            raise InputError(f"nothing is held out of data.train, since {cause}.")
        return source


@dataclass(frozen=True)
class Request:
    setting: SourceSetting
    split: Split | None
    """None for a source that is one split, of whatever kind."""
    classes: int | None = None
    instances: int | None = None
    seed: int | None = None
    key: str = "SOURCE"
    needs_labels: bool | None = None
    """None if nothing says what the images are for."""
    cut: Cut | None = None

    @property
    def name(self) -> str:
        return name_of(self.setting)

    @property
    def role(self) -> Split:
        chosen = (table_in(self.setting) or {}).get("split_values", "")
        return self.split or split_in(chosen) or split_in(Path(self.name).name) or "train"

    def open(self) -> Source:
        if self.cut:
            return self.open_with(self.cut.open)
        if not (isinstance(self.setting, str) and self.setting in NAMED_FORMULAS):
            return self.open_with(partial(open_source, self.setting, self.key, self.split))
        # Told its size, a formula searches no more classes than are wanted.
        sizes = {"classes": self.classes, "instances": self.instances if self.seed is None else None}
        source = DrawnSource(NAMED_FORMULAS[self.setting](**{name: size for name, size in sizes.items() if size}))
        return source if self.seed is None else self.part_of(source)

    def open_with(self, open_it: Callable[..., Source]) -> Source:
        return self.part_of(open_for(self.needs_labels, open_it))

    def part_of(self, source: Source) -> Source:
        if not (self.classes or self.instances):
            return source
        if not len(part := subset(source, self.instances, self.seed, self.classes)):
            raise InputError(f"the first {self.classes:,} classes have no images. Raise --classes.")
        return part


def is_config(source: str) -> bool:
    return source.endswith((".yaml", ".yml"))


def is_drawn_as_a_run(options: Namespace, data: DataSettings) -> bool:
    """Whether a preview shows a run's first batches, and not just some images."""
    return options.action == "preview" and (data.balance == "sample" or (options.augment and is_config(options.source)))


def requests_of(options: Namespace, settings: list[str]) -> list[Request]:
    """One for each split that is meant, the training set first."""
    if not (text := options.source):
        raise InputError("SOURCE is empty. Is a shell variable not set?")
    part: list = [getattr(options, name, None) for name in ("classes", "instances", "seed")]
    of_table = {name: value for name in TABLE_OPTIONS if (value := getattr(options, name)) is not None}
    wanted, share = split_named(options.split or ""), options.held_out_share
    if is_config(text):
        if share is not None:
            raise InputError(f"{text} is a config, so write --data.held_out_share.")
        for name in of_table:
            raise InputError(f"{text} is a config, so say which table --{name} is for, as in --data.train.{name}.")
        found = _of_config(options, chosen := settings_of(options, settings), part)
        data = chosen.data
        stands_in = wanted == "val" and not (data.val or data.test) and (data.held_out_share or data.held_out_instances)
        name = "held_out" if stands_in else options.split
        if name in (None, "train") and data.held_out_share and not data.val and is_drawn_as_a_run(options, data):
            name = "trained"
        if data.train and name in _PARTS:
            cut = Cut(data, name, _trained_on(user_path(text)))
            return [replace(Request(data.train, _PARTS[name], *part), needs_labels=found[0].needs_labels, cut=cut)]
    else:
        setting = parse_yaml(text, "SOURCE") if text.startswith("{") and ":" in text else text
        setting = with_options(setting, of_table) if of_table else setting
        # Flags beside such a SOURCE say how to preview it.
        is_told = options.no_labels or (
            getattr(options, "augment", False) and not _classifies(settings_of(options, settings))
        )
        whole = replace(Request(setting, None, *part), needs_labels=False if is_told else None)
        if share is not None:
            if options.split not in _PARTS:
                raise InputError(f"--held_out_share cuts {text} in two. Give --split {' or '.join(_PARTS)}.")
            cut = Cut(DataSettings(setting, held_out_share=share), options.split)
            return [replace(whole, split=_PARTS[options.split], cut=cut)]
        if options.split in _PARTS and options.action != "shard":  # where it is a name for the shards
            raise InputError(f"for --split {options.split}, give a run or a config as SOURCE, or --held_out_share.")
        if not (found := [replace(whole, split=split) for split in splits_of(setting, wanted, whole.needs_labels)]):
            return [whole]
    if not options.split:
        return found
    splits = [str(request.split) for request in found]
    if not wanted or not (fitting := names_of(wanted, splits)):
        choices = [*splits, *_PARTS] if is_config(text) else splits
        raise InputError(f"{text} has no split {options.split}. Give --split {' or '.join(choices)}.")
    return [found[splits.index(fitting[0])]]


def _trained_on(config: Path) -> str | None:
    """The fingerprint, if that is the config in a run's folder."""
    run = RunFolder(config.parent)
    past = History.of(run.read_events()).attempts if config == run.config and run.events.exists() else []
    return past[-1].recipe.train_fingerprint if past else None


def settings_of(options: Namespace, flags: list[str]) -> Settings:
    given = resolve(layers_from(["--config", options.source] * is_config(options.source) + flags))
    return as_measured(given, {}, "data.value_range").settings


def _classifies(settings: Settings) -> bool:
    if settings.objective.title == "classify":
        return True
    from pretrain.objectives.choice import objective_class  # which loads timm, and that takes seconds

    return objective_class(settings).classifies


def _of_config(options: Namespace, chosen: Settings, part: list) -> list[Request]:
    data, needs_labels = chosen.data, _classifies(chosen) and not options.no_labels
    found = [
        replace(Request(setting, split, *part), key=f"data.{split}", needs_labels=needs_labels)
        for split in get_args(Split)
        if (setting := getattr(data, split))
    ]
    if not found:
        raise InputError(f"{options.source} names no data set. Set data.train in it.")
    if data.train and data.images_per_class and not found[0].instances:
        found[0] = replace(found[0], instances=data.images_per_class, seed=data.images_per_class_seed)
    if options.action in ("check", "index") and not options.split:
        probes: dict[Split, SourceSetting | None] = {"train": chosen.probe.train, "val": chosen.probe.val}
        found += [
            Request(each, split, key=f"probe.{split}", needs_labels=True) for split, each in probes.items() if each
        ]
    return found
