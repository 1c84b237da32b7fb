"""Adds up a validation's loss and metrics, so that each image counts once on any number of ranks."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor
from torchmetrics import Metric

from pretrain.data.batch import Batch
from pretrain.errors import InputError, suggest
from pretrain.host.collectives import summed
from pretrain.metrics.per_class import ClassResults, Tally
from pretrain.runs.scores import MAJORITY, RANK, SCORED_CLASSES, Monitored, is_reserved
from pretrain.settings.class_paths import import_class, instantiate, named_by
from pretrain.settings.schema import Settings


def chosen_metrics(settings: Settings, classes: int) -> dict[str, Metric]:
    """Those of the setting `metrics`. One that takes `num_classes` or `num_labels` gets the data's."""
    metrics = {}
    for name, spec in settings.metrics.items():
        key, spec = f"metrics.{name}", {"class_path": spec} if isinstance(spec, str) else spec
        if spec is None:
            continue
        if not (isinstance(spec, dict) and "class_path" in spec):
            raise InputError(f"{key} needs a class_path. Write metrics: {{NAME: {{class_path: module.Class}}}}.")
        kind = import_class(spec["class_path"], (Metric,), key)
        counts = {each: classes for each in ("num_classes", "num_labels") if each not in (spec.get("init_args") or {})}
        given = named_by(kind, **counts)
        metrics[name] = instantiate(spec, (Metric,), key, **given)
    return metrics


def check_metrics(metrics: dict[str, Metric]) -> None:
    for name, metric in metrics.items():
        if not isinstance(metric, Metric):
            raise InputError(
                f"the metric {name} is a {type(metric).__name__}. Give an instance of torchmetrics.Metric."
            )
        if not re.fullmatch(r"[A-Za-z]\w*", str(name)):
            raise InputError(f"a metric cannot be called {name}. Choose a name of letters, digits and _, such as f1.")
        if is_reserved(name):
            raise InputError(f"a metric cannot be called {name}, since a run's results use that name. Choose another.")


def directions_of(metrics: dict[str, Metric], has_average: bool, built_in: Sequence[str]) -> dict[str, bool | None]:
    """Whether higher is better, for each score of a run."""
    directions = {each: metric.higher_is_better for each, metric in metrics.items()} | {"val_loss": False}
    directions |= {each: True for each in built_in if each not in metrics}
    if has_average:
        directions |= {f"ema_{each}": direction for each, direction in directions.items() if each != RANK}
    return directions


def monitored_among(directions: dict[str, bool | None], name: str) -> Monitored:
    if name not in directions:
        hint = suggest(name, directions) or f" It has: {', '.join(directions)}."
        raise InputError(f"checkpoint.monitor: this run has no score {name}.{hint}")
    if (direction := directions[name]) is None:
        raise InputError(f"checkpoint.monitor: the class of {name} must set higher_is_better to True or False.")
    return Monitored(name, direction)


class Scorer:
    """For one validation of one network."""

    def __init__(self, metrics: dict[str, Metric], device: torch.device, tally: Tally | None = None) -> None:
        self.tally = tally
        self.by_class: ClassResults | None = None
        """Once the scores are known."""
        self.metrics = {name: metric.clone().to(device) for name, metric in metrics.items()}
        self._loss = torch.zeros((), dtype=torch.float64, device=device)
        self._samples = self._unreadable = 0

    def add(self, batch: Batch, outputs: Tensor, loss: Tensor) -> None:
        self._unreadable += batch.unreadable
        if batch.loss_weight:
            self._samples += len(batch.labels)
            self._loss = self._loss + loss
            if self.tally:
                self.tally.add(batch, outputs.detach().float())
        for metric in self.metrics.values():
            if batch.loss_weight:
                metric.update(outputs.float(), batch.labels)
            elif any(isinstance(state, list) for state in metric.metric_state.values()):
                metric.update(outputs[:0].float(), batch.labels[:0])  # to gather, all ranks need the shapes and types

    def scores(self, prefix: str = "") -> dict[str, float]:
        """Call it on all ranks."""
        counts = torch.tensor([self._samples, self._unreadable], dtype=torch.float64).to(self._loss.device)
        loss, samples, unreadable = summed(torch.cat([self._loss[None], counts])).tolist()
        if not samples:
            raise InputError("none of the images to score can be read. `pretrain data check` names them.")
        scores = {name: _number(name, metric.compute()) for name, metric in self.metrics.items()}
        counts_of_classes = {}
        if self.tally:
            self.by_class = self.tally.results()
            if not scores.keys() & self.tally.SCORES:
                counts_of_classes[SCORED_CLASSES] = int((self.by_class.images > 0).sum())
            scores |= {name: score for name, score in self.by_class.scores().items() if name not in scores}
        return {
            **{prefix * (name != MAJORITY) + name: score for name, score in scores.items()},
            f"{prefix}val_loss": loss / samples,
            "val_samples": int(samples),
            **counts_of_classes,
            **({"val_unreadable": int(unreadable)} if unreadable else {}),
        }


def _number(name: str, score: object) -> float:
    if not (isinstance(score, int | float) or (isinstance(score, Tensor) and score.numel() == 1)):
        raise InputError(f"the metric {name} must compute one number. Give it an average, such as average: macro.")
    return float(score)
