"""The guard of our own runs: notices trouble, has it diagnosed, and carries out the cure."""

import math
from dataclasses import replace
from pathlib import Path

import lightning.pytorch as pl

from pretrain.errors import DivergedError
from pretrain.models.checkpoint import Checkpoint
from pretrain.recovery.history import Intervention
from pretrain.recovery.ladder import Cause, Incident, Situation, respond
from pretrain.recovery.retention import refuges
from pretrain.recovery.shelf import rewind
from pretrain.recovery.vitals import collapse_in
from pretrain.training.checkpoints import Checkpoints
from pretrain.training.diagnosis import Trap, broken_weights, diagnose
from pretrain.training.hardware import Hardware
from pretrain.training.journal import Journal
from pretrain.training.loop import StepCallback, is_last_step
from pretrain.training.monitor import Monitor
from pretrain.training.peers import decided_by_first
from pretrain.training.precision import precision_of
from pretrain.training.pulse import Pulse


class Healed(Exception):
    """Raised on all ranks at the same step. The cure takes effect in a new attempt."""


class Healer(StepCallback):
    def __init__(
        self, journal: Journal, pulse: Pulse, checkpoints: Checkpoints, monitor: Monitor, hardware: Hardware
    ) -> None:
        self.journal, self.pulse, self.checkpoints, self.monitor = journal, pulse, checkpoints, monitor
        self.hardware = hardware
        self.trap = Trap()
        checkpoints.on_broken_weights = lambda trainer, ranks: self._treat(trainer, broken_weights(trainer, ranks))

    def on_step_end(self, trainer: pl.Trainer) -> None:
        step, run, vitals = trainer.global_step, self.journal.run, self.journal.vitals
        at_end = is_last_step(trainer)
        if at_end or self.trap.is_set:
            self.pulse.catch_up()
        ends_badly = at_end and not math.isfinite(self.journal.scores.get("val_loss", 0.0))
        if self.trap.is_set and vitals.streak and (vitals.wants_diagnosis or ends_badly):
            vitals.diagnosed_at = step
            with self.checkpoints.heart.excused():
                incident = diagnose(trainer, self.trap.caught, run.train, vitals)
            self._treat(trainer, incident)
        if finding := vitals.explosion(run.settings.guard.patience_steps, at_end):
            self._treat(trainer, Incident("divergence", step, finding))
        if finding := vitals.hopeless(at_end):
            self._treat(trainer, Incident("hopeless", step, finding))
        if ends_badly:
            cause: Cause = "overflow" if self.hardware.precision == "fp16" else "divergence"
            self._treat(trainer, Incident(cause, step, "the last validation's loss is not finite"))
        if at_end and (finding := collapse_in(self.journal.scores, len(run.classes))):
            self._treat(trainer, Incident("divergence", step, finding))
        # After the last step there would be no other to catch.
        self.trap.reset(is_set=vitals.wants_diagnosis or step + 1 == run.steps.total)

    def _treat(self, trainer: pl.Trainer, incident: Incident) -> None:
        """Returns only if the cure is to go on skipping."""
        done = decided_by_first(lambda: self._decide(incident))
        self.journal.remedies, vitals = done.remedies, self.journal.vitals
        self.monitor.mark_interventions()
        if done.action == "give_up":
            error = DivergedError(done.message)
            error.faulty_ranks = incident.ranks
            raise error
        self.monitor.display.say(str(done))
        if done.cause != "bad_input":
            precision_of(trainer).revive_scale()
        if done.action == "diagnosis":
            return
        if done.action in ("promotion", "precision") and not is_last_step(trainer):
            vitals.skips.clear()
            vitals.forget_level()
            self.checkpoints.save(trainer, wait=True)
        raise Healed

    def _decide(self, incident: Incident) -> Intervention:
        """On the first rank. A kill at any point of it costs at most the same trouble once more."""
        journal, settings = self.journal, self.journal.run.settings
        assert journal.log is not None
        writer, history = journal.log.writer, journal.log.history
        self.checkpoints.finish_save()
        origin = Checkpoint(writer.origin).step if writer.origin.exists() else 0
        saved = sorted({*writer.checkpoint_steps(), *writer.checkpoint_steps("milestone")})
        situation = Situation(
            self.hardware.precision,
            self.hardware.device.has_bf16,
            journal.remedies,
            history.since_last_failure().interventions,
            refuges(saved, journal.vitals.healthy_through, origin, history.finished_at),
            settings.guard,
        )
        done = respond(incident, situation)
        if done.back_to is not None:
            rewind(writer, done.back_to, journal.scores.get("best_step"))
        if done.action == "give_up":
            healthy = next(filter(Path.exists, [*writer.checkpoints_newest_first(), writer.origin]), None)
            left = f"The last healthy checkpoint is {healthy}" if healthy else "There is no healthy checkpoint."
            done = replace(done, message=f"{done.message} {left}")
        journal.intervention(done)
        return done
