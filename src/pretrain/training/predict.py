"""`pretrain predict` on one rank: a row for each image, in the source's order. The first rank writes them."""

import os
import time
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pretrain.augment.device import DeviceAugment
from pretrain.augment.views import Views
from pretrain.cluster.job import Job
from pretrain.data.loader import Loader
from pretrain.data.opening import anchored
from pretrain.data.source import Source
from pretrain.data.splits import name_of
from pretrain.data.unlabelled import PredictionBatches, open_images
from pretrain.errors import EXIT_FINISHED, InputError, counted
from pretrain.health.heartbeat import Heartbeat
from pretrain.models.class_names import descriptions_of
from pretrain.settings.schema import Settings
from pretrain.training.hardware import DTYPES
from pretrain.training.peers import from_all
from pretrain.training.plan import print_plan
from pretrain.training.prediction_table import writing_table
from pretrain.training.trained import Trained

_BATCH_SIZE = 64
_REPORT_SECONDS = 30
_NOT_FINITE = "the model's output is not finite; try trainer.precision fp32"

Cells = list[str | float]


class Row(NamedTuple):
    place: int
    cells: Cells
    """Empty if there is a problem."""
    problem: str


class Classes:
    def __init__(self, classes: list[str], top_k: int) -> None:
        self.classes, self.top_k, self.words = classes, min(top_k, len(classes)), descriptions_of(classes)
        parts = ("class", "description", "probability") if self.words else ("class", "probability")
        self.columns = [f"{part}_{place + 1}" for place in range(self.top_k) for part in parts]

    def compute(self, network: Any, images: Tensor) -> Tensor:
        return network(images)

    def cells(self, logits: Tensor) -> Cells:
        cells: Cells = []
        probabilities, labels = logits.softmax(0).topk(self.top_k)
        for probability, label in zip(probabilities.tolist(), labels.tolist(), strict=True):
            name = self.classes[label]
            cells += [name, *([self.words[name]] if self.words else []), _rounded(probability)]
        return cells

    def __str__(self) -> str:
        return f"the likeliest {self.top_k} of {len(self.classes):,} classes"


class Features:
    def __init__(self, trained: Trained) -> None:
        with torch.inference_mode():
            count = self.compute(trained.module.network.eval(), trained.module.blank_images(1)).shape[1]
        self.columns = [f"feature_{place}" for place in range(count)]

    def compute(self, network: Any, images: Tensor) -> Tensor:
        return network.forward_head(network.forward_features(images), pre_logits=True).flatten(1)

    def cells(self, features: Tensor) -> Cells:
        return list(map(_rounded, features.tolist()))

    def __str__(self) -> str:
        return f"{len(self.columns):,} features"


def predict(job: Job, heart: Heartbeat) -> int:
    trained = Trained.open(job)
    settings = trained.settings
    name, source = _chosen_images(settings)
    path = _checked_output(settings)
    output = Features(trained) if settings.predict.features else Classes(trained.classes, settings.predict.top_k)
    task = [("data", f"{name} ({source.kind()}): {counted(len(source), 'image')}"), ("output", f"{path}: {output}")]
    trained.print_plan(task, list(source.notes))
    if settings.dry_run:
        return EXIT_FINISHED
    trained.take_device(heart)
    problems, reported = [], time.monotonic()
    with writing_table(path) if job.rank.index == 0 else nullcontext() as table:
        if table:
            table.add([["file", *(["label"] if source.classes else []), *output.columns, "error"]])
        for own_rows in _predicted(trained, source, output):
            rows = [row for of_a_rank in from_all(own_rows) for row in of_a_rank]
            if table:
                table.add(_line(source, row, len(output.columns)) for row in rows)
                problems += [f"{source.name_of(row.place)}: {row.problem}" for row in rows if row.problem]
                if time.monotonic() - reported > _REPORT_SECONDS:
                    reported = time.monotonic()
                    print(f"{rows[-1].place + 1:,} of {len(source):,} images")
        if len(problems) == len(source):
            raise InputError(f"no image gave a prediction. {problems[0]}")
    if table:
        print_plan([("result", f"{counted(len(source), 'row')} in {path}")])
        if problems:
            print_plan([("warning", f"{counted(len(problems), 'row')} with only an error, such as {problems[0]}")])
    return EXIT_FINISHED


def _predicted(trained: Trained, source: Source, output: Classes | Features) -> Iterator[list[Row]]:
    """This rank's rows, a batch at a time. Every rank has as many batches, though its last may be empty."""
    data, hardware, rank = trained.settings.data, trained.hardware, trained.job.rank
    device, dtype = hardware.device.torch_device, DTYPES[hardware.precision]
    network, augment = trained.module.network.to(device).eval(), DeviceAugment(data, device)
    batches = PredictionBatches(source, Views(data), data.micro_batch_size or _BATCH_SIZE, rank.index, rank.world_size)
    for batch in Loader(batches, range(len(batches)), hardware.workers, hardware.device.is_gpu):
        rows = []
        if len(batch.labels):
            with torch.inference_mode(), torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                results = output.compute(network, augment.normalise(batch.pixels)).float().cpu()
            for place, result in zip(batch.labels.tolist(), results, strict=True):
                problem = "" if result.isfinite().all() else _NOT_FINITE
                if place in batch.unreadable:
                    problem = batch.unreadable[place].removeprefix(f"{source.name_of(place)}: ")
                rows.append(Row(place, [] if problem else output.cells(result), problem))
        yield rows


def _line(source: Source, row: Row, width: int) -> Cells:
    label = [source.classes[source.label(row.place)]] if source.classes else []
    return [source.name_of(row.place), *label, *(row.cells or [""] * width), row.problem]


def _rounded(value: float) -> float:
    """To the digits that fp32 has."""
    return float(f"{value:.7g}")


def _chosen_images(settings: Settings) -> tuple[str, Source]:
    data = settings.data
    named = {"predict.images": anchored(settings.predict.images), "data.test": data.test, "data.val": data.val}
    for key, setting in named.items():
        if setting:
            source = open_images(setting, key)
            return name_of(setting), source
    raise InputError("predict has no images. Give a folder, an image or any source as --predict.images.")


def _checked_output(settings: Settings) -> Path:
    path = Path(os.path.abspath(os.path.expanduser(settings.predict.output)))
    if path.exists() and not path.is_file():
        raise InputError(f"predict.output {path} is not a plain file. Name one, such as predictions.csv.")
    if path.exists() and not settings.predict.overwrite:
        raise InputError(f"{path} exists. Choose another predict.output, or add --predict.overwrite.")
    return path
