"""Catches the micro-batch that spoils a step, and replays it to find out why."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import lightning.pytorch as pl
import torch
from torch import Tensor

from pretrain.data.source import Source
from pretrain.errors import some_of
from pretrain.host.collectives import decided_by_first, from_all, sent_by
from pretrain.optim.statistics import has_statistics
from pretrain.recovery.divergence import LossHistory
from pretrain.recovery.escalation import Incident
from pretrain.training.guard.replay import Replay, Suspect
from pretrain.training.loop import outside_the_loop
from pretrain.training.modules import Pretraining

_MOST_NAMES = 8


class NanCatcher(pl.Callback):
    """While it is set, each micro-batch waits for the device. It changes no result."""

    def __init__(self) -> None:
        self.is_set = False
        self.caught: Suspect | None = None
        """This rank's first micro-batch of the step that was not finite."""
        self._hooks = ExitStack()

    def reset(self, is_set: bool) -> None:
        self.is_set, self.caught = is_set, None

    def on_before_backward(self, trainer: pl.Trainer, pl_module: Any, loss: Tensor) -> None:
        if self.is_set and self.caught is None:
            # These hooks see a gradient before DDP has spread it to all ranks.
            self._sums = [loss.detach().float()]
            for weight in pl_module.parameters():
                if weight.requires_grad:
                    self._hooks.enter_context(weight.register_hook(self._note))

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._hooks.close()
        if self.is_set and self.caught is None and not torch.stack(self._sums).isfinite().all():
            self.caught = Suspect(batch.to(torch.device("cpu")), pl_module.dropout_seed)

    def _note(self, gradient: Tensor) -> None:
        self._sums.append(gradient.sum(dtype=torch.float32))


def ranks_with_broken_weights(module: pl.LightningModule) -> list[int]:
    """Call it on all ranks."""
    statistics = (each for layer in module.modules() if has_statistics(layer) for each in layer.buffers())
    sums = [each.detach().sum(dtype=torch.float32) for each in (*module.parameters(), *statistics)]
    return _ranks_where(not torch.stack(sums).isfinite().all())


def broken_weights(trainer: pl.Trainer, ranks: list[int]) -> Incident:
    """Call it on all ranks."""
    if len(ranks) == trainer.world_size:
        return Incident("divergence", trainer.global_step, "the weights are not finite")
    finding = f"only the weights of {_named(ranks)} are not finite"
    return Incident("corrupt_rank", trainer.global_step, finding, ranks=tuple(ranks))


def diagnose(trainer: pl.Trainer, caught: Suspect | None, source: Source, loss_history: LossHistory) -> Incident:
    """Call it on all ranks, after a step that was skipped."""
    step, module = trainer.global_step, trainer.lightning_module
    assert isinstance(module, Pretraining)
    if ranks := ranks_with_broken_weights(module):
        return broken_weights(trainer, ranks)
    suspects = _ranks_where(caught is not None)
    if not suspects:
        return Incident("unexplained", step, "the gradients are so large that their sum or their norm overflows")
    suspect = sent_by(suspects[0], caught)
    assert suspect is not None
    replay = Replay(module, suspect)
    with _undisturbed(module):
        failing = _ranks_where(not replay.is_finite(mixed=True))
        if len(failing) == trainer.world_size:
            return decided_by_first(lambda: _blame_model_or_data(replay, step, source, loss_history))
    faulty, sizes = failing or (suspects if len(suspects) < trainer.world_size else []), from_all(replay.at_once)
    # Smaller chunks have other dropout and smaller sums, so that they are finite proves nothing against another rank.
    failed_at = max((sizes[rank] for rank in failing), default=len(suspect.batch.images))
    if faulty and any(size >= failed_at for rank, size in enumerate(sizes) if rank not in faulty):
        finding = (
            f"a batch gave NaN or infinity on {_named(faulty)} and not on the other devices, so that one may be faulty"
        )
        return Incident("faulty_rank", step, finding, ranks=tuple(faulty))
    return Incident(
        "unexplained", step, "the gradients were NaN or infinite, but the same batch was fine when run again"
    )


def _blame_model_or_data(replay: Replay, step: int, source: Source, loss_history: LossHistory) -> Incident:
    batch = replay.batch
    rows = range(len(batch.images))
    bad = [row for row in rows if not batch.rows(slice(row, row + 1)).is_finite()]
    if not bad and not replay.is_finite(mixed=False):
        bad = [row for row in rows if not replay.are_finite([slice(row, row + 1)], mixed=False)]
        others = [slice(row, row + 1) for row in rows if row not in bad]
        if not bad or len(bad) == len(rows) > 1 or (others and loss_history.is_blown_up(replay.mean_loss(others))):
            return Incident("divergence", step, "the model's loss or gradients are not finite even in fp32")
    if bad and batch.samples is not None:
        # An image and its mix partner spoil each other, so both are named.
        names = dict.fromkeys(source.name_of(index) for row in bad for index in batch.samples[row].tolist())
        finding = "these images, or those mixed with them, give NaN or infinity even in fp32"
        return Incident("bad_input", step, f"{finding}: {some_of(names, _MOST_NAMES)}")
    loss = replay.in_chunks(replay.mean_loss, mixed=False)
    if loss_history.is_blown_up(loss) or loss_history.high_since:
        return Incident("divergence", step, f"the loss has exploded, to {loss:.3g} in fp32")
    modules = replay.in_chunks(replay.overflowing_modules, mixed=True)
    where = ", ".join(modules) or "the model, and no single module is the cause"
    return Incident("overflow", step, f"half precision overflows in {where}", modules)


@contextmanager
def _undisturbed(module: Pretraining) -> Iterator[None]:
    """A replay compiles nothing, moves no running statistics, and needs no other rank."""
    layers = [layer for layer in module.modules() if has_statistics(layer) and layer.training]
    for layer in layers:
        layer.eval()
    try:
        with torch.compiler.set_stance("force_eager"), outside_the_loop(module):
            yield
    finally:
        for layer in layers:
            layer.train()


def _ranks_where(holds: Any) -> list[int]:
    return [rank for rank, answer in enumerate(from_all(bool(holds))) if answer]


def _named(ranks: list[int]) -> str:
    hosts = from_all(socket.gethostname())
    return some_of((f"rank {rank} on {hosts[rank]}" for rank in ranks), _MOST_NAMES)
