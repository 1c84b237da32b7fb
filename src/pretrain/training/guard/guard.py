"""The guard of our own runs: notices trouble, has it diagnosed, and chooses and records the cure."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import lightning.pytorch as pl

from pretrain.host.collectives import decided_by_first
from pretrain.models.formats.checkpoint import Checkpoint
from pretrain.recovery.checkpoint_store import rewind
from pretrain.recovery.divergence import collapse_in
from pretrain.recovery.escalation import Cause, Incident, Situation, respond
from pretrain.recovery.history import Intervention
from pretrain.recovery.retention import rollback_targets
from pretrain.runs.scores import RANK
from pretrain.supervisor.heartbeat import Heartbeat
from pretrain.training.device.hardware import Hardware
from pretrain.training.device.precision import precision_of
from pretrain.training.guard.diagnosis import NanCatcher, diagnose
from pretrain.training.logging.attempt_log import AttemptLog


class Healed(Exception):
    """Raised on all ranks at the same step. The cure, or a cooldown's image size, takes effect in a new attempt."""


class Guard:
    def __init__(self, log: AttemptLog, hardware: Hardware, heart: Heartbeat) -> None:
        self.log, self.hardware, self.heart = log, hardware, heart
        self.catcher = NanCatcher()

    def incidents(self, trainer: pl.Trainer, at_end: bool) -> Iterator[Incident]:
        """What is wrong after this step. Call it on all ranks, and cure each before asking for the next."""
        step, run, losses, scores = trainer.global_step, self.log.run, self.log.loss_history, self.log.scores
        ends_badly = at_end and not all(math.isfinite(scores.get(name, 0.0)) for name in ("val_loss", RANK))
        if self.catcher.is_set and losses.streak and (losses.wants_diagnosis or ends_badly):
            losses.diagnosed_at = step
            with self.heart.excused():
                incident = diagnose(trainer, self.catcher.caught, run.train, losses)
            yield incident
        if finding := losses.explosion(run.settings.guard.patience_steps, at_end):
            yield Incident("divergence", step, finding)
        if finding := losses.hopeless(at_end):
            yield Incident("hopeless", step, finding)
        if ends_badly:
            cause: Cause = "overflow" if self.hardware.precision == "fp16" else "divergence"
            yield Incident(cause, step, "the last validation's loss or features are not finite")
        if at_end and (finding := collapse_in(scores, len(run.classes))):
            yield Incident("divergence", step, finding)
        # After the last step there would be no other to catch.
        self.catcher.reset(is_set=losses.wants_diagnosis or step + 1 == run.steps.last)

    def cure(self, trainer: pl.Trainer, incident: Incident) -> Intervention:
        """Call it on all ranks. The run folder is then ready for the attempt that has the cure."""
        done = decided_by_first(lambda: self._decide(incident))
        self.log.remedies = done.remedies
        if done.cause != "bad_input":
            precision_of(trainer).revive_scale()
        return done

    def _decide(self, incident: Incident) -> Intervention:
        """On the first rank. A kill at any point of it costs at most the same trouble once more."""
        log, writer, history = self.log, self.log.writer, self.log.history
        assert writer is not None
        origin = Checkpoint(writer.origin).step if writer.origin.exists() else 0
        saved = sorted({*writer.checkpoint_steps(), *writer.checkpoint_steps("milestone")})
        situation = Situation(
            self.hardware.precision,
            self.hardware.device.has_bf16,
            log.remedies,
            history.since_last_failure().interventions,
            rollback_targets(saved, log.loss_history.healthy_through, origin, history.finished_at),
            log.run.settings.guard,
        )
        done = respond(incident, situation)
        if done.back_to is not None:
            rewind(writer, done.back_to, log.scores.get("best_step"))
        if done.action == "give_up":
            healthy = next(filter(Path.exists, [*writer.checkpoints_newest_first(), writer.origin]), None)
            left = f"The last healthy checkpoint is {healthy}" if healthy else "There is no healthy checkpoint."
            done = replace(done, message=f"{done.message} {left}")
        log.intervention(done)
        return done
