"""A source together with what a run does with it."""

import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from pretrain.augment.views import Views
from pretrain.data.classes import LabelMap, map_any_labels, map_labels
from pretrain.data.labels.sets import groups_of
from pretrain.data.opening import earlier_readings, open_source
from pretrain.data.source import Source
from pretrain.data.sources.formula import DrawnSource
from pretrain.data.sources.image_files import absent_among
from pretrain.data.subset import split_off, subset
from pretrain.errors import InputError, printable, some_of
from pretrain.optim.steps import limited
from pretrain.settings.data import DataSettings, SourceSetting

if TYPE_CHECKING:
    from pretrain.data.batches import EvaluationBatches

Begun = Callable[[], str | None]
"""Looks up the fingerprint that a run has stored for a split."""
_EVALUATION_BATCH_SIZE = 128


@dataclass(frozen=True)
class ScoredSplit:
    name: str
    source: Source
    labels: LabelMap
    batch_size: int
    samples: int

    @classmethod
    def of(
        cls,
        key: str,
        name: str,
        source: Source,
        data: DataSettings,
        classes: Sequence[str],
        limit: float | None,
        needs_labels: bool = True,
    ) -> "ScoredSplit":
        # Not from the hardware: the batches, and so the rounding, are then the same everywhere.
        batch_size = data.micro_batch_size or _EVALUATION_BATCH_SIZE
        samples = min(len(source), limited(-(-len(source) // batch_size), limit) * batch_size)
        labels = (map_labels if needs_labels else map_any_labels)(source, key, classes)
        return cls(name, source, labels, batch_size, samples)

    def batches(self, views: Views, rank: int, ranks: int) -> "EvaluationBatches":
        from pretrain.data.batches import EvaluationBatches  # it loads torch, which `pretrain data` does without

        source = self.source
        batches = EvaluationBatches(source, views, self.batch_size, self.samples, rank, ranks, self.labels.to_model)
        if source.has_image_files and source.absent is None:
            source.absent = absent_among(source, [at for each in range(len(batches)) for at in batches.indices(each)])
        return batches

    def fingerprint(self) -> str:
        return f"{self.source.fingerprint()}-{self.samples}"

    def notes(self) -> list[str]:
        return [*self.source.notes, *self.labels.notes]

    def __str__(self) -> str:
        part = f", of which the first {self.samples:,} count" if self.samples < len(self.source) else ""
        return describe_source(self.name, self.source) + part


class Parts(NamedTuple):
    whole: Source
    used: Source
    """What is trained on or scored, and so has the fingerprint that a run stores."""
    held_out: Source | None = None
    """What stands in for a `data.val` that is not set."""


def training_parts(data: DataSettings, begun_with: Begun, needs_labels: bool = True) -> Parts:
    assert data.train is not None
    return _as_begun(data.train, "data.train", begun_with, partial(_divided, data), needs_labels)


def _divided(data: DataSettings, whole: Source) -> Parts:
    used: Source = whole
    held_out: Source | None = None
    if data.val is None and data.held_out_instances and isinstance(whole, DrawnSource):
        held_out = whole.held_out(data.held_out_instances)
    elif data.val is None and data.held_out_share:
        used, held_out = split_off(whole, data.held_out_share)
    if data.images_per_class:
        used = subset(used, data.images_per_class, data.images_per_class_seed)
    return Parts(whole, used, held_out)


def _as_begun(
    setting: SourceSetting, key: str, begun_with: Begun, divide: Callable[[Source], Parts], needs_labels: bool
) -> Parts:
    """A run keeps the reading of the files that it began with, also one that a new run is refused."""
    source = None
    try:
        source = open_source(setting, key, needs_labels=needs_labels)
    except InputError as error:
        refusal = error
    parts, readings = None if source is None else divide(source), earlier_readings(setting, key, source)
    wanted = readings and (begun_with() or "").partition("-")[0]
    if wanted and not (parts and parts.used.fingerprint() == wanted):
        for difference, open_it in readings.items():
            with suppress(InputError, OSError):
                (earlier := open_it()).as_begun = f"as when it began, this run {difference}. A new run does not"
                if (divided := divide(earlier)).used.fingerprint() == wanted:
                    return divided
    if parts is None:
        raise refusal
    return parts


def validation_split(
    data: DataSettings,
    held_out: Source | None,
    classes: Sequence[str],
    limit: float | None,
    begun_with: Begun = lambda: None,
    needs_labels: bool = True,
) -> ScoredSplit | None:
    if data.val is not None:
        name = name_of(data.val)
        source = _as_begun(data.val, "data.val", begun_with, lambda it: Parts(it, it), needs_labels).whole
    elif held_out is not None:
        name, source = "held out of data.train", held_out
    else:
        return None
    split = ScoredSplit.of("data.val", name, source, data, classes, limit, needs_labels)
    return split if split.samples else None


def name_of(setting: SourceSetting) -> str:
    return setting if isinstance(setting, str) else setting.get("table") or setting["class_path"]


def mixing_notes(name: str, source: Source) -> list[str]:
    if not source.is_sorted_by_class:
        return []
    fix = f"pretrain data shard {shlex.quote(name)} OUT_DIR"
    return [f"warning: the shards are sorted by class, so training batches hold few classes. Shuffle them: {fix}"]


def group_notes(train: Source, scored: Source, key: str) -> list[str]:
    """Of a split that is given, and not held out."""
    if not (ours := groups_of(train)):
        return []
    if not (theirs := groups_of(scored)):
        return [f"{key} has no group_column, so a {ours.column} may be both in it and in data.train"]
    shared = sorted(set(ours.names[ours.of_image]) & set(theirs.names))
    warning = f"warning: {key} shares groups of {ours.column} with data.train, which inflates its score"
    return [printable(f"{warning}: {some_of(shared)}")] if shared else []


def describe_source(name: str, source: Source) -> str:
    labels = f"in {len(source.classes):,} classes" if source.classes else "without labels"
    labels += ", multi-label" * source.is_multi_label
    return f"{name} ({source.kind()}): {len(source):,} images {labels}"
