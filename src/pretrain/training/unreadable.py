"""Names and counts the images that the loaders could not read, and stops a run that meets too many."""

from typing import Any

import lightning.pytorch as pl

from pretrain.data.source import most_unreadable
from pretrain.errors import InputError, printable
from pretrain.training.checkpoints import Checkpoints
from pretrain.training.datamodule import ImageData
from pretrain.training.journal import Journal
from pretrain.training.loop import StepCallback, is_last_step
from pretrain.training.peers import from_all
from pretrain.training.progress import Display
from pretrain.training.pulse import Pulse, StepReport

_MOST_LINES = 20
_WISH = "unreadable"


class UnreadableImages(StepCallback):
    def __init__(
        self, journal: Journal, pulse: Pulse, data: ImageData, display: Display, checkpoints: Checkpoints
    ) -> None:
        self.journal, self.pulse, self.data, self.display, self.checkpoints = journal, pulse, data, display, checkpoints
        # Of this attempt only, so that a run goes on after its files were mended.
        self._met: dict[str, set[int]] = {"train": set(), "val": set()}
        pulse.wishes[_WISH] = lambda: not data.unreadable["train"].keys() <= self._met["train"]
        pulse.listeners.append(self._note)

    def on_step_end(self, trainer: pl.Trainer) -> None:
        if at_end := is_last_step(trainer):
            self.pulse.catch_up()
        run, count = self.journal.run, len(self._met["train"])
        if count > most_unreadable(run.settings.data.max_unreadable, len(run.train)):
            if not at_end:  # that checkpoint would pass for a finished run's
                self.checkpoints.save(trainer, wait=True)
            raise InputError(
                f"{count:,} of the {len(run.train):,} images of data.train are unreadable, which is more than "
                f"data.max_unreadable allows ({run.settings.data.max_unreadable:g}). `pretrain data check` names "
                "them all. Put good copies in their places, or raise that share; the same command then continues."
            )

    def on_validation_end(self, trainer: pl.Trainer, pl_module: Any) -> None:
        if "val_unreadable" in pl_module.scores:
            self._report(trainer.global_step, "val")

    def _note(self, report: StepReport) -> None:
        if _WISH in report.wishes:
            self._report(report.step, "train")

    def _report(self, step: int, split: str) -> None:
        met = self._met[split]
        new = {index: why for index, why in gathered(self.data, split).items() if index not in met}
        for line in lines_about(new, split, said=len(met)):
            self.display.say(f"warning: {line}")
        met.update(new)
        self.journal.unreadable(step, split, new)


def gathered(data: ImageData, split: str) -> dict[int, str]:
    """What all ranks have met since the last call. Call it on all of them."""
    own, data.unreadable[split] = data.unreadable[split], {}
    return dict(sorted(pair for each in from_all(own) for pair in each.items()))


def lines_about(images: dict[int, str], split: str, said: int = 0) -> list[str]:
    fate = "replaced" if split == "train" else "not scored"
    lines = [f"unreadable, and {fate}: {printable(why)}" for why in images.values()][: max(0, _MOST_LINES - said)]
    if said <= _MOST_LINES < said + len(images):
        lines.append("more images are unreadable. `pretrain data check` names them all.")
    return lines
