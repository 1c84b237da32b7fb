"""What an attempt knows of its run, kept up to date in the events and the result. Only the first rank writes."""

import copy
import math
import socket
import time
from contextlib import suppress
from typing import Any

from pretrain.host.provenance import provenance
from pretrain.recovery.divergence import LossHistory
from pretrain.recovery.history import History, Intervention, Outcome
from pretrain.recovery.log import RunLog
from pretrain.recovery.policy import Attempt
from pretrain.runs.breakdown import Breakdown
from pretrain.runs.files import patiently
from pretrain.runs.folder import RUN_FORMAT, RunWriter, when_saved
from pretrain.runs.scores import COLLAPSE
from pretrain.settings.keys import nested
from pretrain.settings.yaml_text import dump_yaml
from pretrain.training.inheritance import of_the_weights_alone
from pretrain.training.run import Run

_RESULT_SECONDS = 10
_OF_THIS_START_ONLY = {"detach": False, "trainer.num_nodes": None}


class AttemptLog:
    def __init__(self, run: Run, attempt: Attempt, log: RunLog | None) -> None:
        self.run, self.attempt, self.log = run, attempt, log
        self.writer: RunWriter | None = log.writer if log else None
        self.history = log.history if log else History()
        start = copy.deepcopy(attempt.start)
        self.scores = start.scores if start else {}
        self.monitored = (start.recipe if start and attempt.finished else run.recipe).monitored
        self.loss_history = LossHistory(**{**(start.loss_history if start else {}), "step": attempt.first_step})
        self.remedies = attempt.remedies
        self.by_class: Breakdown | None = None
        """Of this attempt's last validation."""
        self.is_validating = False
        self.outcome: Outcome | None = None
        self._written = -math.inf

    def event(self, event: str, step: int, **details: Any) -> None:
        if self.log:
            self.log.event(event, step, **details)

    def start(self, micro_batch: int, workers: int, on_gpu: bool) -> None:
        run, attempt = self.run, self.attempt
        self.event(
            "attempt_start",
            attempt.first_step,
            format=RUN_FORMAT,
            attempt=attempt.number,
            host=socket.gethostname(),
            ranks=run.job.rank.world_size,
            on_gpu=on_gpu,
            command_started=run.job.started,
            micro_batch=micro_batch,
            workers=workers,
            changes=attempt.changes,
            **(provenance() if self.log else {}),
            **(attempt.window.as_record() if attempt.window else {}),
            **({"cuts": attempt.cuts} if attempt.cuts else {}),
            **attempt.remedies.as_record(),
            **run.recipe.as_record(),
            **self._first_weights(),
            **self._inherited(),
        )
        if log := self.log:
            log.catch_up()  # the supervisor must know of this attempt
            config = dump_yaml(nested(run.recipe.settings | _OF_THIS_START_ONLY))
            patiently(lambda: log.writer.write_text(log.writer.config, config))
        self._write_result("running", attempt.first_step)

    def metrics(self, step: int, metrics: dict[str, Any]) -> None:
        self.event("metrics", step, **metrics)
        if time.monotonic() - self._written > _RESULT_SECONDS:
            self._write_result("running", step)

    def validated(self, step: int, scores: dict[str, float], collapse: str | None, by_class: Breakdown | None) -> None:
        self.scores = self.monitored.with_best(scores, step, self.scores) | ({COLLAPSE: collapse} if collapse else {})
        if by_class and (writer := self.writer):
            writer.check_lease()
            with suppress(OSError):  # a full disk need not stop the run here, and a reader checks the step
                by_class.keep_in(writer.last_validation)
                if (best_step := self.scores.get("best_step")) == step:
                    by_class.keep_in(writer.best_validation)
                elif self.by_class is None:
                    Breakdown.remove_unless_of(writer.best_validation, best_step)
        self.by_class = by_class
        self.event("validation", step, **scores)
        if collapse:
            self.event(COLLAPSE, step, message=collapse)
        self._write_result("running", step)

    def intervention(self, done: Intervention) -> None:
        if self.log:
            self.log.intervention(done)
        self._write_result("running", done.step)

    def cut(self, step: int) -> None:
        """The run's cuts have changed. A first one needs this step's checkpoint, which is then kept."""
        assert self.log is not None
        writer = self.log.writer
        if self.run.steps.starts_cooldown(step):
            patiently(lambda: writer.link(step, writer.milestone_at(step)))
        self.event("cooldown", step, cuts=list(self.run.steps.cuts))
        self.log.catch_up()
        self._write_result("running", step)

    def unreadable(self, step: int, split: str, images: dict[int, str]) -> None:
        if self.log and split == "train":
            images = {index: why for index, why in images.items() if index not in self.log.history.unreadable}
        if images:
            self.event("unreadable", step, split=split, indices=list(images), images=list(images.values()))

    def end(self, outcome: Outcome, step: int, **details: str) -> None:
        self.outcome = outcome
        if outcome == "finished" and self.run.steps.cuts and (writer := self.writer):
            patiently(lambda: writer.link(step, writer.annealed_at(step)))  # it stays when the run goes on
        if outcome != "healed":  # the result first: once the event says "finished", nothing repairs it
            self._write_result(outcome, step, **details)
        if self.log:
            self.log.end_attempt(outcome, step, **details)

    def _first_weights(self) -> dict[str, Any]:
        """Their run may be lengthened, replaced or deleted later, and the report must still know what they saw."""
        weights = self.run.first_weights.taken
        if self.attempt.checkpoint or not (self.log and weights and (file := weights.checkpoint)):
            return {}
        names = ("settings", "train_fingerprint", "val_fingerprint", "teacher_fingerprint")
        recipe = {name: weights.record.get(name) for name in names}
        return {"first_weights": {"step": file.step, "saved": when_saved(file.path, file.step), **recipe}}

    def _inherited(self) -> dict[str, Any]:
        """What the run would have had from its weights alone, so that a campaign can tell a setting's removal."""
        if self.attempt.checkpoint or not (weights := self.run.first_weights.taken):
            return {}
        return {"inherited": of_the_weights_alone(weights, self.run.job.given, self.run.settings)}

    def _write_result(self, status: str, step: int, **details: Any) -> None:
        self._written = time.monotonic()
        if self.log:
            steps = self.run.steps
            progress: dict[str, Any] = {"status": status, "step": step, "total_steps": steps.total}
            progress |= {"finish_by": self.attempt.window.closes} if self.attempt.window else {}
            progress |= {"cooldown_from": steps.cuts[0].step, "cut_to": steps.last} if steps.cuts else {}
            scores = self.monitored.as_record() | self.scores
            self.log.result({**progress, **details, **scores, "skipped_steps": self.loss_history.skipped_steps})
