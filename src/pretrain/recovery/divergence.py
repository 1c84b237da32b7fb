"""Follows the loss and the skips, step by step, and says when they are no longer normal."""

import math
from dataclasses import dataclass, field
from statistics import median

from pretrain.runs.scores import BALANCED, SCORED_CLASSES

STREAK = 4
"""Skips in a row that call for a diagnosis."""
_WINDOW = 100
_MANY_SKIPS, _HOPELESS_SKIPS = 10, 50  # within the window
_SMOOTHING = 9
_BLOWN_UP, _BLOWN_UP_STEPS = 10, 5  # times the first loss, and for how long


def collapse_in(scores: dict[str, float], classes: int) -> str | None:
    """The training loss has not seen the last updates, and the last validation has. Only accuracy has a known floor."""
    name = BALANCED if f"best_{BALANCED}" in scores and SCORED_CLASSES in scores else "top1"
    if not (classes and name in scores and f"best_{name}" in scores):
        return None
    chance, best = 100 / (classes if name == "top1" else scores[SCORED_CLASSES]), scores[f"best_{name}"]
    if best < chance + 20 or scores["val_samples"] < 100 or scores["val_loss"] < 2 * math.log(classes):
        return None
    has_fallen = scores[name] < chance + (best - chance) / 10
    what = "top-1" if name == "top1" else "balanced accuracy"
    return f"{what} fell from {best:.1f}% to {scores[name]:.1f}%" if has_fallen else None


@dataclass
class LossHistory:
    """Plain data, so that a checkpoint can carry it."""

    step: int = 0
    first_loss: float | None = None
    """What a model scores that has learnt nothing."""
    best_level: float | None = None
    """The lowest median over a window."""
    record_level: float | None = None
    """The same, but never forgotten."""
    noise: float = 0.0
    losses: list[float] = field(default_factory=list)
    high_since: int | None = None
    skips: list[int] = field(default_factory=list)
    """The recent steps that were skipped, apart from those that only found the loss scale too high."""
    diagnosed_at: int = 0
    skipped_steps: int = 0
    """All of them, since the run began."""
    _least = -math.inf  # not a field: each attempt is told

    def let_rise_to(self, chance_loss: float) -> None:
        """For a loss that starts lower, and in a healthy run may climb for a long time. It counts as no lower."""
        self._least = chance_loss

    def record(self, step: int, loss: float, skipped: bool, for_loss_scale: bool = False) -> None:
        self.step = step
        self.skips = [each for each in self.skips if each > step - _WINDOW]
        if skipped and not for_loss_scale:
            self.skips.append(step)
        self.skipped_steps += skipped
        if not math.isfinite(loss):
            return
        loss = max(loss, self._least)
        if self.first_loss is None:
            self.first_loss = loss
        self.losses = [*self.losses[1 - _WINDOW :], loss]
        if self._recent_loss > self._ceiling:
            self.high_since = self.high_since or max(1, step - _SMOOTHING // 2)
            return
        self.high_since = None
        if len(self.losses) >= _SMOOTHING and step % 10 == 0:
            self._measure_level()

    def start_afresh(self) -> None:
        """After a change of precision, which ends the skips and may raise the loss for good."""
        self.best_level, self.noise, self.losses, self.high_since, self.skips = None, 0.0, [], None, []

    def expect_another_level(self) -> None:
        """At a new image size. Trouble that is going on is not forgotten."""
        if self.high_since is None:
            self.best_level, self.noise, self.losses = None, 0.0, self.losses[-1:]

    @property
    def streak(self) -> int:
        return next(count for count in range(len(self.skips) + 1) if self.step - count not in self.skips)

    @property
    def healthy_through(self) -> int:
        """The last step before the trouble that is still going on."""
        return min(self.step - self.streak, (self.high_since or self.step + 1) - 1)

    @property
    def wants_diagnosis(self) -> bool:
        fresh = sum(step > self.diagnosed_at for step in self.skips)
        return fresh >= _MANY_SKIPS or min(fresh, self.streak) >= STREAK

    def hopeless(self, at_end: bool = False) -> str | None:
        """Why skipping cannot go on, if it cannot."""
        skips = len(self.skips)
        if skips >= _HOPELESS_SKIPS or (at_end and (self.streak >= STREAK or 2 * skips > self.step)):
            return f"{skips} of the last {min(self.step, _WINDOW)} steps had gradients that were not finite"
        if at_end and self.skipped_steps == self.step >= 2 * STREAK:
            return f"all {self.step} steps had gradients that were not finite"
        return None

    def explosion(self, patience_steps: int, at_end: bool = False) -> str | None:
        """How the loss has exploded, if it has. At the end there is no time left for a spike to pass."""
        if at_end and self._has_lost_all():
            return f"the loss fell to {self.record_level:.3g}, but is back where it began, at {median(self.losses):.3g}"
        if at_end and (first := self.first_loss) and self._recent_loss > first + self._size(first) + 6 * self.noise:
            self.high_since = self.high_since or max(1, self.step - len(self.losses))
            return f"the loss ends at {self._recent_loss:.3g}, far above the {first:.3g} that it began at"
        if self.high_since is None:
            return None
        lasted, loss = self.step - self.high_since + 1, self._recent_loss
        if self.is_blown_up(loss):
            patience_steps = 0 if at_end else min(patience_steps, _BLOWN_UP_STEPS + _SMOOTHING // 2)
        elif at_end:
            patience_steps = min(patience_steps, 2 * _SMOOTHING)
        if lasted < patience_steps:
            return None
        return f"the loss rose from {self._level:.3g} to {loss:.3g} near step {self.high_since:,} and stayed up"

    def is_blown_up(self, loss: float) -> bool:
        return self.first_loss is not None and loss > max(_BLOWN_UP * self._size(self.first_loss), self._ceiling)

    def _size(self, loss: float) -> float:
        """What a rise is measured against. A loss that can be negative, such as a cosine, is not small for being 0."""
        is_signed = (self.first_loss or 0.0) <= 0 or min([self.record_level or 0.0, *self.losses]) < 0
        return max(abs(loss), 1.0) if is_signed else abs(loss)

    @property
    def _recent_loss(self) -> float:
        return median(self.losses[-_SMOOTHING:])

    @property
    def _level(self) -> float:
        return (self.first_loss or 0.0) if self.best_level is None else self.best_level

    @property
    def _ceiling(self) -> float:
        """A loss counts as high when it is beyond its noise, and half of all that was learnt is lost."""
        level = self._level
        if self.best_level is None:  # the noise is not known yet
            return level + 2 * self._size(level) + 1e-3
        return level + max(6 * self.noise, 0.2 * self._size(level), ((self.first_loss or 0.0) - level) / 2, 1e-3)

    def _has_lost_all(self) -> bool:
        if self.first_loss is None or self.record_level is None or len(self.losses) < _WINDOW:
            return False
        learnt = self.first_loss - self.record_level
        is_clear = learnt > max(self._size(self.first_loss) / 3, 6 * self.noise)
        return is_clear and median(self.losses[-_WINDOW // 2 :]) > self.first_loss - learnt / 10

    def _measure_level(self) -> None:
        level = median(self.losses)
        if self.best_level is None or level < self.best_level:
            self.best_level = level
            self.record_level = min(level, math.inf if self.record_level is None else self.record_level)
        # From neighbours' differences, so that a slow rise does not pass for noise.
        self.noise = median(abs(a - b) for a, b in zip(self.losses, self.losses[1:], strict=False))
