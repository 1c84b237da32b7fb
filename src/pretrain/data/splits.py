"""A source together with what a run does with it."""

import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from pretrain.augment.views import Views
from pretrain.data.absence import absent_among
from pretrain.data.batches import EvaluationBatches
from pretrain.data.classes import LabelMap, map_labels
from pretrain.data.drawn import DrawnSource
from pretrain.data.opening import earlier_table_readings, open_source
from pretrain.data.source import Source
from pretrain.data.subset import split_off, subset
from pretrain.errors import InputError
from pretrain.optim.steps import limited
from pretrain.settings.data import DataSettings, SourceSetting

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
    ) -> "ScoredSplit":
        # Not from the hardware: the batches, and so the rounding, are then the same everywhere.
        batch_size = data.micro_batch_size or _EVALUATION_BATCH_SIZE
        samples = min(len(source), limited(-(-len(source) // batch_size), limit) * batch_size)
        return cls(name, source, map_labels(source, key, classes), batch_size, samples)

    def batches(self, views: Views, rank: int, ranks: int) -> EvaluationBatches:
        source = self.source
        batches = EvaluationBatches(source, views, self.labels.to_model, self.batch_size, self.samples, rank, ranks)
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


def hold_out(data: DataSettings, whole: Source) -> tuple[Source, Source | None]:
    """What of the training set is trained on, and what stands in for a `data.val` that is not set."""
    if data.val is None and data.held_out_instances and isinstance(whole, DrawnSource):
        return whole, whole.held_out(data.held_out_instances)
    if data.val is None and data.held_out_share:
        return split_off(whole, data.held_out_share)
    return whole, None


def trained_part(data: DataSettings, rest: Source) -> Source:
    return subset(rest, data.images_per_class, data.images_per_class_seed) if data.images_per_class else rest


def training_source(data: DataSettings, begun_with: Begun) -> Source:
    """All of data.train."""
    assert data.train is not None
    return _as_begun(data.train, "data.train", begun_with, lambda whole: trained_part(data, hold_out(data, whole)[0]))


def _as_begun(
    setting: SourceSetting, key: str, begun_with: Begun, part_of: Callable[[Source], Source] = lambda whole: whole
) -> Source:
    """A run keeps the reading of the files that it began with, also one that a new run is refused."""
    readings, source = earlier_table_readings(setting, key), None
    try:
        readings |= (source := open_source(setting, key)).earlier_readings
    except InputError as error:
        refusal = error
    wanted = readings and (begun_with() or "").partition("-")[0]
    if wanted and (source is None or part_of(source).fingerprint() != wanted):
        for difference, open_it in readings.items():
            with suppress(InputError, OSError):
                if part_of(earlier := open_it()).fingerprint() == wanted:
                    earlier.as_begun = f"as when it began, this run {difference}. A new run does not"
                    return earlier
    if source is None:
        raise refusal
    return source


def validation_split(
    data: DataSettings,
    held_out: Source | None,
    classes: Sequence[str],
    limit: float | None,
    begun_with: Begun = lambda: None,
) -> ScoredSplit | None:
    if data.val is not None:
        name, source = name_of(data.val), _as_begun(data.val, "data.val", begun_with)
    elif held_out is not None:
        name, source = "held out of data.train", held_out
    else:
        return None
    split = ScoredSplit.of("data.val", name, source, data, classes, limit)
    return split if split.samples else None


def name_of(setting: SourceSetting) -> str:
    return setting if isinstance(setting, str) else setting.get("table") or setting["class_path"]


def mixing_notes(name: str, source: Source) -> list[str]:
    if not source.is_sorted_by_class:
        return []
    fix = f"pretrain data shard {shlex.quote(name)} OUT_DIR"
    return [f"warning: the shards are sorted by class, so training batches hold few classes. Shuffle them: {fix}"]


def describe_source(name: str, source: Source) -> str:
    return f"{name} ({source.kind()}): {len(source):,} images in {len(source.classes):,} classes"
