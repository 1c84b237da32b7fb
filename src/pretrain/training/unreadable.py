"""Names and counts the images that the loaders could not read, and stops a run that meets too many."""

from collections.abc import Collection

from pretrain.data.source import Source, most_unreadable
from pretrain.data.sources.image_files import absent_among
from pretrain.errors import InputError, printable
from pretrain.host.collectives import decided_by_first, from_all
from pretrain.supervisor.heartbeat import Heartbeat
from pretrain.training.datamodule import ImageData
from pretrain.training.logging.attempt_log import AttemptLog
from pretrain.training.logging.progress import Display

_MOST_LINES = 20
_FILES_WORTH_A_LINE = 100_000


class UnreadableImages:
    def __init__(self, log: AttemptLog, data: ImageData, display: Display, heart: Heartbeat) -> None:
        self.log, self.data, self.display, self.heart = log, data, display, heart
        # Of this attempt only, so that a run goes on after its files were mended.
        self._met: dict[str, set[int]] = {"train": set(), "val": set()}

    @property
    def has_news(self) -> bool:
        return not self.data.unreadable["train"].keys() <= self._met["train"]

    def look_for_absent(self) -> None:
        run = self.log.run
        if run.folder is None:  # a trial, whose weights nobody gets
            return
        with self.heart.excused():
            absent = self._note_absent("train", run.train, run.recipe.train_fingerprint)
            if run.val:
                self._note_absent("val", run.val.source, str(run.recipe.val_fingerprint))
        to_come = (run.steps.total - self.log.attempt.first_step) * run.settings.data.global_batch_size
        to_meet = len(absent) * min(1, to_come / run.settings.data.augment.in_effect().repeats / len(run.train))
        if to_meet > most_unreadable(run.settings.data.max_unreadable, len(run.train)):  # so it would stop half-way
            raise InputError(
                f"{len(absent):,} of the {len(run.train):,} images of data.train are not there or may not be opened, "
                f"such as {printable(run.train.name_of(min(absent)))}. That is more than data.max_unreadable allows "
                f"({run.settings.data.max_unreadable:g}). Bring them back, or raise that share."
            )

    def _note_absent(self, split: str, source: Source, fingerprint: str) -> frozenset[int]:
        """Only those that every attempt found absent. A restart while a disk is away must not add to them."""
        if not source.has_image_files:
            return frozenset()
        rank, earlier = self.log.run.job.rank, decided_by_first(lambda: self._absent_so_far(split, fingerprint))
        suspects = range(len(source)) if earlier is None else earlier
        if len(suspects) > _FILES_WORTH_A_LINE:
            self.display.say(f"checking, once, that the {len(suspects):,} files of data.{split} exist")
        own = absent_among(source, suspects[rank.index :: rank.world_size])
        source.absent = frozenset[int]().union(*from_all(own))
        if (indices := sorted(source.absent)) != earlier:
            step = self.log.attempt.first_step
            self.log.event("absent", step, split=split, fingerprint=fingerprint, indices=indices)
        return source.absent

    def _absent_so_far(self, split: str, fingerprint: str) -> list[int] | None:
        events = self.log.writer.read_events() if self.log.writer else []
        own = (each for each in reversed(events) if each["event"] == "absent" and each["split"] == split)
        return next((each["indices"] for each in own if each["fingerprint"] == fingerprint), None)

    def refusal(self) -> InputError | None:
        run, count = self.log.run, len(self._met["train"])
        if count <= most_unreadable(run.settings.data.max_unreadable, len(run.train)):
            return None
        return InputError(
            f"{count:,} of the {len(run.train):,} images of data.train are unreadable, which is more than "
            f"data.max_unreadable allows ({run.settings.data.max_unreadable:g}). `pretrain data check` names "
            "them all. Put good copies in their places, or raise that share; the same command then continues."
        )

    def report(self, step: int, split: str) -> None:
        """Call it on all ranks."""
        met = self._met[split]
        new = {index: why for index, why in gathered(self.data, split).items() if index not in met}
        for line in lines_about(new.values(), split, said=len(met)):
            self.display.say(f"warning: {line}")
        met.update(new)
        self.log.unreadable(step, split, new)


def gathered(data: ImageData, split: str) -> dict[int, str]:
    """What all ranks have met since the last call. Call it on all of them."""
    own, data.unreadable[split] = data.unreadable[split], {}
    return dict(sorted(pair for each in from_all(own) for pair in each.items()))


def lines_about(images: Collection[str], split: str, said: int = 0) -> list[str]:
    fate = "another image takes its place" if split == "train" else "it is not scored"
    lines = [f"an image is unreadable, so {fate}: {printable(why)}" for why in images][: max(0, _MOST_LINES - said)]
    if said <= _MOST_LINES < said + len(images):
        lines.append("more images are unreadable. `pretrain data check` names them all.")
    return lines
