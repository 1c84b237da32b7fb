"""What a run folder remembers, as plain data."""

import json
import math
import time
from dataclasses import asdict, dataclass, field, fields, replace
from itertools import takewhile
from typing import Any, Literal, get_args

from pretrain.errors import InputError
from pretrain.optim.cuts import Cut, cuts_in
from pretrain.recovery.remedies import Remedies
from pretrain.recovery.window import Window
from pretrain.runs.folder import Event
from pretrain.runs.scores import Monitored

Outcome = Literal["finished", "stopped", "failed", "healed", "crashed"]
"""After the last two, the run goes on by itself."""
Action = Literal[
    "diagnosis",
    "promotion",
    "precision",
    "rollback",
    "reload",
    "restart",
    "smaller_batch",
    "fewer_workers",
    "fallback",
    "give_up",
]
_MENDED_SHARE = 0.02


@dataclass(frozen=True)
class Recipe:
    """What decides a run's result."""

    settings: dict[str, Any]
    total_steps: int
    train_fingerprint: str
    val_fingerprint: str | None
    image_checksums: dict[str, dict[str, str]] = field(default_factory=dict)
    """For data.train and data.val, those of a survey. A run of release 0.1.0 has none."""
    monitor: str = "top1"
    higher_is_better: bool = True
    in_effect: dict[str, Any] | None = None
    """What holds in place of some settings, by the optimizer's or the module's own choice. Older runs do not say."""
    teacher_fingerprint: str | None = None
    objective_fingerprint: str | None = None
    """Of the names and shapes of its tensors."""
    probe_fingerprint: str | None = None
    compiles_blocks: bool = False
    """A run of release 0.1.0 goes on being compiled whole, or its dropout would draw other numbers."""

    @property
    def monitored(self) -> Monitored:
        return Monitored(self.monitor, self.higher_is_better)

    @classmethod
    def stored_in(cls, record: dict[str, Any]) -> "Recipe":
        return cls(**{each.name: record[each.name] for each in fields(cls) if each.name in record})

    def fingerprint_of(self, key: str) -> str | None:
        return self.train_fingerprint if key == "data.train" else self.val_fingerprint

    def other_images(self, new: "Recipe", key: str) -> list[int]:
        """Those that both could read, and that agree neither in their pixels nor in their files."""
        then, now = (each.image_checksums.get(key, {}) for each in (self, new))
        return sorted(int(at) for at in then.keys() & now.keys() if set(then[at].split()).isdisjoint(now[at].split()))

    def has_data_of(self, new: "Recipe", key: str) -> bool:
        """A few images may be other ones: a file can be damaged, and still be read."""
        compared = len(new.image_checksums.get(key, ()))
        allowed = math.ceil((compared - 1) * _MENDED_SHARE) if compared else 0
        return self.fingerprint_of(key) == new.fingerprint_of(key) and len(self.other_images(new, key)) <= allowed

    def as_record(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Saved:
    """A checkpoint that opens."""

    path: str
    step: int
    recipe: Recipe
    scores: dict[str, Any] = field(default_factory=dict)
    remedies: Remedies = field(default_factory=Remedies)
    loss_history: dict[str, Any] = field(default_factory=dict)
    owes_validation: bool = False
    """The run was stopped while it validated this step."""
    cuts: tuple[Cut, ...] = ()
    """Those that its weights have followed."""


@dataclass(frozen=True)
class Intervention:
    """Something that a run did about trouble, by itself."""

    action: Action
    step: int
    message: str
    remedies: Remedies
    """All that apply from here on."""
    cause: str | None = None
    """What the guard found, if it was the guard."""
    back_to: int | None = None
    """The step past which the run's checkpoints are not to be trusted."""

    @classmethod
    def stored_in(cls, event: Event) -> "Intervention":
        remedies = Remedies.stored_in(event)
        return cls(event["event"], event["step"], event["message"], remedies, event.get("cause"), event.get("back_to"))

    def doing(self, action: Action, cure: str, **remedies: Any) -> "Intervention":
        """From a finding to what is done about it."""
        message = f"{self.message.rstrip('.')}. {cure}"
        return replace(self, action=action, message=message, remedies=replace(self.remedies, **remedies))

    def details(self) -> dict[str, Any]:
        known = {"message": self.message, "cause": self.cause, "back_to": self.back_to}
        return {name: value for name, value in known.items() if value is not None}

    def __str__(self) -> str:
        return f"step {self.step:,}: {self.action.replace('_', ' ')}: {self.message}"


@dataclass
class PastAttempt:
    recipe: Recipe
    first_step: int
    last_step: int
    outcome: Outcome | None = None
    """None if it was killed before it could say."""
    micro_batch: int = 1
    workers: int = 0
    saved_steps: list[int] = field(default_factory=list)
    interventions: list[Intervention] = field(default_factory=list)
    was_cut: bool = False

    @property
    def made_progress(self) -> bool:
        return any(step > self.first_step for step in self.saved_steps)


@dataclass
class History:
    attempts: list[PastAttempt] = field(default_factory=list)
    remedies: Remedies = field(default_factory=Remedies)
    unreadable: set[int] = field(default_factory=set)
    """The training images that were replaced."""
    window: Window | None = None
    cuts: tuple[Cut, ...] = ()
    cooldown_began: float = 0.0

    @classmethod
    def of(cls, events: list[Event]) -> "History":
        history = cls()
        for event in events:
            try:
                history.add(event)
            except (KeyError, TypeError, ValueError, AttributeError):
                line = f"{json.dumps(event):.100}"
                raise InputError(f"the run's events.jsonl has a damaged line: {line}. Mend it, or remove it.") from None
        return history

    def add(self, event: Event) -> None:
        kind, step = event["event"], event["step"]
        if kind == "attempt_start":
            layout = event.get("micro_batch", 1), event.get("workers", 0)
            self.attempts.append(PastAttempt(Recipe.stored_in(event), step, step, None, *layout))
            self.window, self.cuts = Window.stored_in(event), cuts_in(event)
        if not self.attempts:
            return
        attempt = self.attempts[-1]
        attempt.last_step = max(attempt.last_step, step)
        if "remedies" in event:
            self.remedies = Remedies.stored_in(event)
        if kind == "attempt_end":
            attempt.outcome = event["outcome"]
            attempt.was_cut = bool(self.cuts)
        elif kind == "cooldown":
            self.cuts = cuts_in(event)
            if len(self.cuts) == 1:
                self.cooldown_began = event.get("time") or time.time()
        elif kind == "resize":
            attempt.micro_batch = event["micro_batch"]
        elif kind == "checkpoint":
            attempt.saved_steps.append(step)
        elif kind == "unreadable" and event["split"] == "train":
            self.unreadable.update(event["indices"])
        elif kind in get_args(Action):
            attempt.interventions.append(Intervention.stored_in(event))

    @property
    def interventions(self) -> list[Intervention]:
        return [each for attempt in self.attempts for each in attempt.interventions]

    @property
    def finished_at(self) -> int | None:
        """Of a run that may have been lengthened since. One that was cut goes on from an earlier step."""
        ends = (each.last_step for each in self.attempts if each.outcome == "finished" and not each.was_cut)
        return max(ends, default=None)

    @property
    def has_finished(self) -> bool:
        return bool(self.attempts) and self.attempts[-1].outcome == "finished"

    def without_cooldown(self) -> "History":
        """As if the run had been stopped before it."""
        *earlier, last = self.attempts
        return replace(self, attempts=[*earlier, replace(last, outcome="stopped")], cuts=())

    def since_last_failure(self) -> "History":
        """A user who starts a failed run again has looked at it, and gets new budgets."""
        recent = takewhile(lambda attempt: attempt.outcome != "failed", reversed(self.attempts))
        return History(list(recent)[::-1], self.remedies)
