"""The images that measure a network's features."""

from dataclasses import dataclass

import numpy as np

from pretrain.augment.views import Picture
from pretrain.data.classes import refuse_empty_classes
from pretrain.data.opening import open_source
from pretrain.data.source import Source, checksum
from pretrain.data.splits import ScoredSplit, name_of
from pretrain.data.subset import split_off, subset
from pretrain.draws import seed_for
from pretrain.errors import InputError
from pretrain.settings.schema import Settings

_HELD_OUT_SHARE = 0.2


@dataclass(frozen=True)
class ProbeSets:
    train: ScoredSplit
    val: ScoredSplit

    @classmethod
    def open(cls, settings: Settings) -> "ProbeSets":
        probe, limit = settings.probe, int(settings.trainer.fast_dev_run) or None
        if not probe.train:
            raise InputError("the probe needs labelled images. Give them as --probe.train SOURCE --probe.val SOURCE.")
        train = open_source(probe.train, "probe.train")
        refuse_empty_classes(train, "probe.train", "give labelled images as probe.train")
        if len(classes := list(train.classes)) < 2:
            raise InputError(f"probe.train has only the class {classes[0]}. Give a source with two classes or more.")
        if probe.val:
            name, val = name_of(probe.val), open_source(probe.val, "probe.val")
        else:
            name, (train, val) = "held out of probe.train", split_off(train, _HELD_OUT_SHARE)
        if train.is_multi_label or val.is_multi_label:
            raise InputError(
                "the probe needs one label per image. For multi-label data, use `--config finetune/linear-probe`."
            )
        if len(val) == len(train) and val.fingerprint() == train.fingerprint():
            val.notes = [*val.notes, "warning: probe.val has the same names and labels as probe.train. Is it that set?"]
        train = subset(train, probe.images_per_class) if probe.images_per_class else train
        return cls(
            ScoredSplit.of("probe.train", name_of(probe.train), train, settings.data, classes, limit),
            ScoredSplit.of("probe.val", name, val, settings.data, classes, limit),
        )

    @property
    def classes(self) -> int:
        return len(self.train.source.classes)

    def fingerprint(self) -> str:
        return checksum(self.train.fingerprint(), self.val.fingerprint())

    def notes(self) -> list[str]:
        return [*self.train.notes(), *self.val.notes()]


class Sample(Source):
    """Some of a source's images, the same in every run, without their labels."""

    classes = ()

    def __init__(self, source: Source, most: int) -> None:
        self.source, count = source, min(most, len(source))
        # One from each stretch, at random: a fixed stride could meet the same class of a formula each time.
        starts = np.linspace(0, len(source), count + 1).astype(np.int64).tolist()
        self._indices = [starts[at] + seed_for("sample", at) % (starts[at + 1] - starts[at]) for at in range(count)]

    def __len__(self) -> int:
        return len(self._indices)

    def picture(self, index: int) -> Picture:
        return self.source.picture(self._indices[index])

    def stored(self, index: int) -> bytes | None:
        return self.source.stored(self._indices[index])
