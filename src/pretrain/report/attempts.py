"""How a run went: its attempts, how much of each was kept, its curves, checkpoints and incidents."""

import bisect
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, get_args

from pretrain.errors import counted
from pretrain.recovery.changes import decides_result
from pretrain.recovery.history import Action
from pretrain.report.recipes import Recipe, differences, recipe_in, short_names
from pretrain.runs.folder import Event
from pretrain.runs.scores import Monitored, score_names

Point = tuple[int, float]
"""A step and its value, which is NaN where it was not finite."""

_INCIDENTS = (*get_args(Action), "save_failed")
MOST_POINTS = 600
EARLIER = "earlier"
"""In a recipe: the other values that its first steps were trained with."""
# The training data and the teacher can only have moved.
_LEAVE_WEIGHTS_ALONE = (
    "data.train",
    "objective.teacher",
    "data.val",
    "trainer.limit_val_batches",
    "ckpt_path",
    EARLIER,
)


class Moment(NamedTuple):
    step: int
    time: float


class Incident(NamedTuple):
    time: float
    step: int
    kind: str
    message: str


@dataclass
class Attempt:
    start: Event
    progress: list[Moment]
    last_heard: float
    outcome: str | None = None
    kept_until: int = 0
    """The run's present weights owe nothing to its later steps."""
    saves: list[Moment] = field(default_factory=list)
    loss: list[Point] = field(default_factory=list)
    validations: dict[int, dict[str, float]] = field(default_factory=dict)
    """The scores at each step."""
    skips: list[Moment] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)
    back_to: float = math.inf
    has_cut: bool = False

    @property
    def began(self) -> Moment:
        return self.progress[0]

    @property
    def ended_cut(self) -> bool:
        return self.outcome == "finished" and (self.has_cut or "cuts" in self.start)

    @property
    def monitored(self) -> Monitored:
        return Monitored.stored_in(self.start)

    def points_of(self, score: str) -> list[Point]:
        return [(step, scores[score]) for step, scores in self.validations.items() if score in scores]

    def add(self, event: Event) -> None:
        kind, now = event["event"], Moment(event["step"], max(event["time"], self.last_heard))  # clocks get set back
        self.last_heard = now.time
        if kind in ("metrics", "validation", "checkpoint") and now.step >= self.progress[-1].step:
            self.progress.append(now)
        if kind == "metrics":
            self.loss.append((now.step, number_in(event.get("loss"))))
        elif kind == "validation":
            names = (name for name in score_names(event) if name not in ("event", "step", "time"))
            self.validations[now.step] = {name: number_in(event[name]) for name in names}
        elif kind == "checkpoint":
            self.saves.append(Moment(now.step, event["time"]))  # to the digit, since test scores name it
        elif kind == "cooldown":
            self.has_cut = True
        elif kind == "skip":
            self.skips.append(now)
        elif kind in _INCIDENTS:
            self.back_to = min(self.back_to, event.get("back_to", math.inf))
            self.incidents.append(Incident(now.time, now.step, kind.replace("_", " "), str(event["message"])))
        elif kind == "attempt_end":
            self.outcome = event["outcome"]
            if self.outcome == "stopped":
                self.incidents.append(Incident(now.time, now.step, "stop", f"stopped by {event.get('reason')}."))
            elif self.outcome == "failed" and not any(each.kind == "give up" for each in self.incidents):
                self.incidents.append(Incident(now.time, now.step, "failure", str(event.get("reason"))))

    def kept_to_time(self) -> float:
        """When it had done the last of its work that was kept."""
        if self.kept_until <= self.began.step:
            return self.began.time
        later = bisect.bisect_right(self.progress, self.kept_until, key=lambda moment: moment.step)
        if later == len(self.progress):
            return self.last_heard if self.outcome in ("finished", "stopped") else self.progress[-1].time
        before, after = self.progress[later - 1 : later + 1]
        return before.time + (after.time - before.time) * (self.kept_until - before.step) / (after.step - before.step)


def attempts_in(events: Iterable[Event], is_live: bool) -> list[Attempt]:
    attempts: list[Attempt] = []
    for event in events:
        if event["event"] == "attempt_start":
            attempts.append(Attempt(event, [Moment(event["step"], event["time"])], event["time"]))
        elif attempts:
            attempts[-1].add(event)
    if attempts:
        kept_until = _step_that_stands(attempts[-1], is_live)
        for attempt in reversed(attempts):
            attempt.kept_until = kept_until
            kept_until = min(kept_until, attempt.began.step)
    return attempts


def incidents_in(attempts: list[Attempt], is_live: bool) -> Iterator[Incident]:
    for attempt in attempts:
        yield from attempt.incidents
        if attempt.skips:  # fp16 skips a step now and then, so they are told as one
            first, last = attempt.skips[0], attempt.skips[-1]
            until = f", the last at step {last.step:,}" * (last != first)
            yield Incident(first.time, first.step, "skip", f"{counted(len(attempt.skips), 'step')} skipped{until}.")
        if attempt.outcome is None and not (is_live and attempt is attempts[-1]):
            message = f"the process on {attempt.start.get('host')} died and left no reason, as after a kill."
            yield Incident(attempt.last_heard, attempt.progress[-1].step, "death", message)


def number_in(stored: Any) -> float:
    """Events hold null for what is not finite."""
    return float(stored) if isinstance(stored, int | float) and math.isfinite(stored) else math.nan


def _step_that_stands(last: Attempt, is_live: bool) -> int:
    """Where the run is, or where it would go on from."""
    if last.outcome == "finished" or (is_live and last.outcome is None):
        return last.progress[-1].step
    return int(min(max(moment.step for moment in (last.began, *last.saves)), last.back_to))


@dataclass(frozen=True)
class Curve:
    kept: list[Point]
    """What led to the run's present weights. Each step is there once."""
    lost: list[list[Point]]
    """The branches that a crash or a rollback threw away."""

    @classmethod
    def of(cls, attempts: Iterable[tuple[list[Point], int]]) -> "Curve":
        """From each attempt's points, and the step up to which they were kept."""
        kept: list[Point] = []
        lost = []
        for points, kept_until in attempts:
            kept += [point for point in points if point[0] <= kept_until]
            if branch := [point for point in points if point[0] > kept_until]:
                fork = kept[-1:] if kept and kept[-1][0] <= branch[0][0] else []
                lost.append(fork + branch)
        # A validation that a stop cut off from its checkpoint is done again.
        return cls(list(dict(kept).items()), lost).thinned(MOST_POINTS)

    def thinned(self, most: int) -> "Curve":
        return Curve(thinned(self.kept, most), [thinned(branch, most // len(self.lost)) for branch in self.lost])


def thinned(points: Sequence[Point], most: int) -> list[Point]:
    """Keeps the ends, and of each stretch its lowest and highest point and a gap, so that no spike is lost."""
    if len(points) <= max(most, 5):
        return list(points)
    width = math.ceil(len(points) / max(1, (most - 2) // 3))
    chosen = {0, len(points) - 1}
    for first in range(0, len(points), width):
        stretch = range(first, min(first + width, len(points)))
        if finite := [(points[at][1], at) for at in stretch if not math.isnan(points[at][1])]:
            chosen |= {min(finite)[1], max(finite)[1]}
        chosen.update([at for at in stretch if math.isnan(points[at][1])][:1])
    return [points[at] for at in sorted(chosen)]


class Save(NamedTuple):
    step: int
    time: float
    lost: float
    """When the run went back to before it, if ever."""
    recipe: Recipe
    monitored: Monitored = Monitored()
    score: float = math.nan


def recipes_of(attempts: Sequence[Attempt]) -> list[Recipe]:
    """Of each attempt, with what the attempts that it builds on did differently."""
    recipes: list[Recipe] = []
    beneath: list[tuple[int, Recipe]] = []
    for attempt in attempts:
        step, recipe = attempt.began.step, recipe_in(attempt.start)
        beneath = [each for each in beneath if each[0] < step]
        if beneath:
            before = beneath[-1][1]
            old = {key: values[0] for key, values in differences([before, recipe]).items()}
            recipe |= {key: before[key] for key in (EARLIER, "ckpt_path")}  # a fork goes on without its ckpt_path
        else:  # a fork's changes are from the run that it came from
            changes = (str(each).partition(" -> ")[0].partition(": ") for each in attempt.start.get("changes", ()))
            old = {key: value for key, _, value in changes if step and decides_result(key)}
            recipe[EARLIER] = None
        if old := {key: value for key, value in old.items() if not key.startswith(_LEAVE_WEIGHTS_ALONE)}:
            listed = ", ".join(f"{name} {value}" for name, value in zip(short_names(old), old.values(), strict=True))
            recipe[EARLIER] = "; ".join(filter(None, (recipe[EARLIER], f"{listed} until step {step:,}")))
        recipes.append(recipe)
        beneath.append((step, recipe))
    return recipes


def saves_of(attempts: Sequence[Attempt], recipes: Sequence[Recipe]) -> list[Save]:
    saves = []
    for at, attempt in enumerate(attempts):
        scores = dict(attempt.points_of(attempt.monitored.name))
        for step, time in attempt.saves:
            lost = next((each.began.time for each in attempts[at + 1 :] if each.began.step < step), math.inf)
            # An attempt may save the step that it began with, once it has validated it.
            trained = next((each for each in range(at, -1, -1) if attempts[each].began.step < step), at)
            saves.append(Save(step, time, lost, recipes[trained], attempt.monitored, scores.get(step, math.nan)))
    return saves


def save_at(saves: Sequence[Save], which: str, time: float) -> Save | None:
    """What `last`, `best` or a step's number meant at that time."""
    there = [each for each in saves if each.time <= time <= each.lost]
    if which == "best":
        best = None
        for each in (each for each in there if not math.isnan(each.score)):
            if not best or _contest(each) != _contest(best) or each.monitored.is_better(each.score, best.score):
                best = each
        return best
    return next((each for each in reversed(there) if which in ("last", str(each.step))), None)


def _contest(save: Save) -> tuple[Monitored, str | None]:
    """When this changes, a run chooses its best anew."""
    return save.monitored, save.recipe["data.val_fingerprint"]
