"""Tells the supervisor that this rank is getting somewhere."""

from typing import Any

import lightning.pytorch as pl
from torch._dynamo.callback import callback_handler

from pretrain.training.distributed.roll_call import RollCall


class Heartbeats(pl.Callback):
    def __init__(self, roll_call: RollCall) -> None:
        self.roll_call, self.heart = roll_call, roll_call.heart

    def on_fit_start(self, trainer: pl.Trainer, pl_module: Any) -> None:
        self.roll_call.end()

    def on_train_start(self, trainer: pl.Trainer, pl_module: Any) -> None:
        self.heart.set_training(True)
        callback_handler.register_start_callback(self._compile_starts)
        callback_handler.register_end_callback(self._compile_ends)

    def _beat(self, *_: Any, **__: Any) -> None:
        self.heart.beat()

    on_train_batch_start = on_before_backward = on_train_batch_end = on_validation_batch_end = _beat

    def _compile_starts(self, _: Any) -> None:
        self.heart.excuse(1)

    def _compile_ends(self, _: Any) -> None:
        self.heart.excuse(-1)
