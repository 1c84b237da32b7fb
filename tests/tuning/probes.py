"""Callbacks that give some of a trial's settings a price."""

import json
import time
from pathlib import Path

import lightning.pytorch as pl


def probe(name, **arguments):
    return ["--trainer.callbacks+", json.dumps({"class_path": f"{__name__}.{name}", "init_args": arguments})]


class Keeper(pl.callbacks.Checkpoint):
    def on_train_batch_end(self, *_):
        Path("kept").touch()


class HangsAt(pl.Callback):
    def __init__(self, images: int, rank: int = 0):
        self.images, self.rank = images, rank

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        if len(batch.images) == self.images and trainer.global_rank == self.rank:
            time.sleep(1000)
