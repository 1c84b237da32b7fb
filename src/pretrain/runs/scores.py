"""The scores of a run, as its folder holds them: how they read, and which is the best."""

import math
import re
from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple

KNN, RANK = "knn_top1", "effective_rank"
BALANCED, MACRO_F1, MICRO_F1, MAP = "balanced_top1", "macro_f1", "micro_f1", "map"
MAJORITY = "majority_top1"
"""What always naming the largest class would score."""
SCORED_CLASSES = "val_classes"
"""How many classes had images. It is there only if all scores over classes are the built-in ones."""
COLLAPSE = "collapse"
"""The key of what the last validation said about one."""
_COUNTS = (
    *("val_samples", "val_knn_samples", "val_unreadable", "val_step", "best_step"),
    *(SCORED_CLASSES, MAJORITY, COLLAPSE),
)
"""What is stored among the scores, and is none."""
_OTHER_FIELDS = (
    *("format", "status", "step", "total_steps", "reason", "stopped_by", "monitor", "higher_is_better"),
    *("skipped_steps", "unreadable_images", "interventions", "finish_by", "cooldown_from", "cut_to"),
    *("event", "time"),
    *("loss", "samples", "knn_samples", "unreadable"),
    *(KNN, RANK, MAJORITY, COLLAPSE),
)
"""What stands beside the scores: in result.json, in a validation's event, and under val/ in the loggers."""
_TITLES = {
    "top1": "top-1",
    "top5": "top-5",
    BALANCED: "balanced",
    MACRO_F1: "macro F1",
    MICRO_F1: "micro F1",
    MAP: "mAP",
    KNN: "k-NN",
    "linear_top1": "linear",
    RANK: "effective rank",
}
_LOSSES = ("val_loss", "ema_val_loss")
_UNEVEN_RATIO = 4


class Monitored(NamedTuple):
    """The score that picks a run's best checkpoint."""

    name: str = "top1"
    higher_is_better: bool = True

    @classmethod
    def stored_in(cls, record: Mapping[str, Any]) -> "Monitored":
        """From a result, an attempt's first event or a checkpoint's record. One that names none means top-1."""
        return cls(str(record.get("monitor") or "top1"), bool(record.get("higher_is_better", True)))

    def as_record(self) -> dict[str, Any]:
        return {"monitor": self.name, "higher_is_better": self.higher_is_better}

    @property
    def best_key(self) -> str:
        return f"best_{self.name}"

    @property
    def best_label(self) -> str:
        """For its best checkpoint in a report, where those chosen by different scores must stay apart."""
        return "best" if self.name == "top1" else f"best {self.name}"

    def is_better(self, score: float | None, than: float | None) -> bool:
        """A score that is missing or not finite is never the better one, and of two equal ones neither is."""
        if score is None or not math.isfinite(score):
            return False
        return than is None or not math.isfinite(than) or (score > than if self.higher_is_better else score < than)

    def with_best(self, scores: Mapping[str, float], step: int, before: Mapping[str, float]) -> dict[str, Any]:
        """What a run stores after the validation at `step`, given what it stored `before`."""
        best = {key: before[key] for key in (self.best_key, "best_step") if self.best_key in before}
        if self.is_better(scores.get(self.name), best.get(self.best_key)):
            best = {self.best_key: scores[self.name], "best_step": step}
        return {**scores, "val_step": step, **best}

    def without_best(self, stored: Mapping[str, float]) -> dict[str, float]:
        return {key: value for key, value in stored.items() if key not in (self.best_key, "best_step")}

    def describe(self, stored: Mapping[str, float]) -> str:
        """The last validation, and the best."""
        if self.best_key not in stored:
            return describe_scores(stored)
        best = describe_score(self.name, stored[self.best_key], stored)
        return f"{describe_scores(stored)}; best {best} at step {stored['best_step']:,}"


def score_names(scores: Mapping[str, Any]) -> list[str]:
    """Without the counts and the best, and with the moving average's scores last."""
    names = [name for name in scores if name not in _COUNTS and not (name.startswith("best_") and name[5:] in scores)]
    return sorted(names, key=lambda name: (name.startswith("ema_"), name in _LOSSES))


def is_reserved(name: str) -> bool:
    """A score of that name would overwrite something else, or pass for it."""
    return name in _OTHER_FIELDS or name.startswith(("best_", "ema_", "val_"))


def metric_named(score: str, settings: Mapping[str, Any]) -> Any:
    """The entry of the setting `metrics` that computes it. None for a score of the objective's own."""
    metric = (settings.get("metrics") or {}).get(score.removeprefix("ema_"))
    return {"class_path": metric} if isinstance(metric, str) else metric


def is_routine(name: str) -> bool:
    """Nobody asked for it, so a table leaves it out unless it is monitored."""
    return name in ("top5", "val_loss", RANK, BALANCED, MACRO_F1, MICRO_F1) or name.startswith("ema_")


def is_uneven(counts: Iterable[int]) -> bool:
    """Whether classes of these sizes are worth a warning."""
    present = [count for count in counts if count]
    return bool(present) and max(present) >= _UNEVEN_RATIO * min(present)


def title_of(name: str) -> str:
    return f"EMA {title_of(name[4:])}" if name.startswith("ema_") else _TITLES.get(name, name)


def tag_of(name: str) -> str:
    """In the loggers."""
    return "val/" + re.sub("^(ema_)?val_", r"\1", name)


def is_knn(name: str) -> bool:
    return name.endswith(KNN)


def is_percent(name: str) -> bool:
    return name.endswith(("top1", "top5"))


def is_over_classes(name: str) -> bool:
    """In percent, unless a user's own metric, from 0 to 1, has taken the name."""
    return name.removeprefix("ema_") in (MACRO_F1, MICRO_F1, MAP)


def format_score(name: str, value: float, among: Container[str] = ()) -> str:
    if is_percent(name) or (is_over_classes(name) and (SCORED_CLASSES in among or value > 1)):
        return f"{value:.2f}%"
    if name == RANK:
        return f"{value:.1f}"
    return f"{value:.4f}" if name in _LOSSES else f"{value:.5g}"


def describe_score(name: str, value: float, among: Container[str] = ()) -> str:
    return f"{title_of(name)} {format_score(name, value, among)}"


def describe_scores(scores: Mapping[str, float]) -> str:
    unsaid = [f"ema_{name}" for name in ("top5", "val_loss", BALANCED, MACRO_F1, MICRO_F1)]
    unsaid *= bool(scores.keys() & {"ema_top1", f"ema_{MAP}"})
    said = {name: describe_score(name, scores[name], scores) for name in score_names(scores) if name not in unsaid}
    groups: dict[str, list[str]] = {}
    for name, text in said.items():
        groups.setdefault(_counted_by(name, scores), []).append(text.replace("val_", "") if name in _LOSSES else text)
    return "; ".join("  ".join([*texts, *_on_images(key, scores)]) for key, texts in groups.items())


def _counted_by(name: str, scores: Mapping[str, float]) -> str:
    """The key of the number of images that a score is over."""
    if name == RANK:
        return ""
    return "val_knn_samples" if is_knn(name) and "val_knn_samples" in scores else "val_samples"


def _on_images(key: str, scores: Mapping[str, float]) -> list[str]:
    lacking = scores.get("val_unreadable") if key == "val_samples" else None
    return [f"on {scores[key]:,} images" + (f", without {lacking:,} unreadable" if lacking else "")] if key else []
