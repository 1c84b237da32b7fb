"""`pretrain predict` on one rank: a row for each image, in the source's order. The first rank writes them."""

import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pretrain.augment.device import DeviceAugment
from pretrain.cluster.job import Job
from pretrain.data.batch import Batch
from pretrain.data.batches import PredictionBatches
from pretrain.data.classes import LabelMap
from pretrain.data.loader import Loader
from pretrain.data.opening import anchored
from pretrain.data.source import Source
from pretrain.data.sources.unlabelled import open_images
from pretrain.data.splits import name_of
from pretrain.data.survey import survey
from pretrain.errors import InputError, counted
from pretrain.evaluation.prediction_files import Cells, Destination, Row
from pretrain.evaluation.trained import Trained
from pretrain.host.collectives import from_all
from pretrain.models.formats.class_names import descriptions_of
from pretrain.models.network import feature_count, features
from pretrain.models.weights.heads import NAME_THEM
from pretrain.supervisor.heartbeat import Heartbeat
from pretrain.training.device.hardware import DTYPES
from pretrain.training.logging.plan import print_plan
from pretrain.training.modules import Pretraining

_BATCH_SIZE = 64
_REPORT_SECONDS = 30
_NOT_FINITE = "the model's output is not finite; try trainer.precision fp32"


class Classes:
    def __init__(self, classes: list[str], top_k: int, is_multi_label: bool) -> None:
        self.is_multi_label = is_multi_label
        self.classes, self.top_k, self.words = classes, min(top_k, len(classes)), descriptions_of(classes)
        parts = ("class", "description", "probability") if self.words else ("class", "probability")
        self.columns = ["classes"] * is_multi_label + [
            f"{part}_{place + 1}" for place in range(self.top_k) for part in parts
        ]

    def cells(self, logits: Tensor) -> Cells:
        cells: Cells = []
        if self.is_multi_label:
            cells.append("; ".join(self.classes[label] for label in np.flatnonzero(logits > 0)))
        probabilities, labels = _probabilities(logits, self.is_multi_label).topk(self.top_k)
        for probability, label in zip(probabilities.tolist(), labels.tolist(), strict=True):
            name = self.classes[label]
            cells += [name, *([self.words[name]] if self.words else []), _rounded(probability)]
        return cells

    def __str__(self) -> str:
        return (
            "each class over 50%, and " * self.is_multi_label
            + f"the likeliest {self.top_k} of {len(self.classes):,} classes"
        )


class Probabilities:
    def __init__(self, classes: list[str], is_multi_label: bool) -> None:
        self.columns, self.is_multi_label = classes, is_multi_label

    def cells(self, logits: Tensor) -> np.ndarray:
        return _probabilities(logits, self.is_multi_label).numpy()

    def __str__(self) -> str:
        return f"the probabilities of {len(self.columns):,} classes"


class Features:
    def __init__(self, count: int, as_array: bool) -> None:
        self.columns, self.as_array = [f"feature_{place}" for place in range(count)], as_array

    def cells(self, values: Tensor) -> Cells | np.ndarray:
        return values.numpy() if self.as_array else list(map(_rounded, values.tolist()))

    def __str__(self) -> str:
        return f"{len(self.columns):,} features"


Output = Classes | Probabilities | Features


def predict(job: Job, heart: Heartbeat) -> dict[str, Any]:
    """The first rank gives what `pretrain.predict` returns."""
    trained = Trained.open(job)
    settings = trained.settings
    files = Destination(settings.predict)
    name, source = _chosen_images(trained)
    if not (trained.weights.classes or settings.predict.features):
        trained = _with_classes_of(source, trained)
    output = _chosen_output(trained, files.is_array)
    task = [
        ("data", f"{name} ({source.kind()}): {counted(len(source), 'image')}"),
        ("output", f"{files.path}: {output}"),
    ]
    task += [
        ("warning", each) for each in (survey(source, name, data=settings.data).warnings if job.rank.index == 0 else ())
    ]
    trained.print_plan(task, [*source.notes, *files.notes])
    if settings.dry_run:
        return {}
    trained.take_device(heart)
    classes = [] if settings.predict.features else trained.classes
    problems, example, reported = 0, "", time.monotonic()
    with files.writing(source, output.columns, classes) if job.rank.index == 0 else nullcontext() as add:
        for own_rows in _predicted(trained, source, output):
            rows = [row for of_a_rank in from_all(own_rows) for row in of_a_rank]
            if add:
                add(rows)
                for row in (row for row in rows if row.problem):
                    problems, example = problems + 1, example or f"{source.name_of(row.place)}: {row.problem}"
                if time.monotonic() - reported > _REPORT_SECONDS:
                    reported = time.monotonic()
                    print(f"{rows[-1].place + 1:,} of {len(source):,} images")
        if problems == len(source):
            raise InputError(f"no image gave a prediction. {example}")
    if add:
        beside = f", named in {files.file_names.name}" + f"; its columns in {files.class_names.name}" * bool(classes)
        print_plan([("result", f"{counted(len(source), 'row')} in {files.path}" + beside * files.is_array)])
        if problems:
            content = "NaN" if files.is_array else "an error"
            print_plan([("warning", f"{counted(problems, 'row')} with only {content}, such as {example}")])
    written = {"output": str(files.path), "rows": len(source), "failed_rows": problems, "columns": output.columns}
    return written | ({"file_names": str(files.file_names)} if files.is_array else {}) if add else {}


def _with_classes_of(source: Source, trained: Trained) -> Trained:
    """For a head without names. Its rows' numbers must not pass for the source's labels."""
    size, note = len(trained.classes), f"the head has no class names, so the classes are numbered. {NAME_THEM}"
    if len(source.classes) == size:
        rows = trained.rows_for(source, LabelMap(np.arange(size))).to_model
        if trained.weights.is_order_given:
            return replace(trained, classes=[source.classes[label] for label in rows.argsort()])
        if (rows != np.arange(size)).any():
            fix = "If torchvision numbered the classes, add --model.class_order torchvision"
            note = f"warning: {note}. These numbers are not the data's labels. {fix}"
    elif trained.weights.is_order_given:
        raise InputError(f"model.class_order needs images of all the head's {size:,} classes. {NAME_THEM} instead.")
    return replace(trained, notes=[*trained.notes, note])


def _chosen_output(trained: Trained, as_array: bool) -> Output:
    if trained.settings.predict.features:
        return Features(feature_count(trained.module.network, trained.settings), as_array)
    classes, several = trained.classes, trained.weights.is_multi_label
    return Probabilities(classes, several) if as_array else Classes(classes, trained.settings.predict.top_k, several)


def _predicted(trained: Trained, source: Source, output: Output) -> Iterator[list[Row]]:
    """This rank's rows, a batch at a time. Every rank has as many batches, though its last may be empty."""
    data, hardware, rank = trained.settings.data, trained.hardware, trained.job.rank
    device, dtype = hardware.device.torch_device, DTYPES[hardware.precision]
    module, augment = trained.module.to(device).eval(), DeviceAugment(data, device)
    batches = PredictionBatches(
        source, trained.module.views, data.micro_batch_size or _BATCH_SIZE, len(source), rank.index, rank.world_size
    )
    for batch in Loader(batches, range(len(batches)), hardware.workers, hardware.device.is_gpu):
        rows = []
        if len(batch.labels):
            with torch.inference_mode(), torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                results = _outputs(module, augment.normalise(batch.pixels)).float().cpu()
            for place, result in zip(batch.labels.tolist(), results, strict=True):
                problem = "" if result.isfinite().all() else _NOT_FINITE
                if place in batch.unreadable:
                    problem = batch.unreadable[place].removeprefix(f"{source.name_of(place)}: ")
                rows.append(Row(place, [] if problem else output.cells(result), problem))
        yield rows


def _outputs(module: Pretraining, images: Tensor) -> Tensor:
    """The logits are those that validation scores."""
    if module.settings.predict.features:
        return features(module.network, images)
    unknown = images.new_zeros((len(images), *filter(None, [module.label_columns])), dtype=torch.int64)
    return module.evaluate(Batch(images, unknown, unknown))["outputs"]


def _probabilities(logits: Tensor, is_multi_label: bool) -> Tensor:
    return logits.sigmoid() if is_multi_label else logits.softmax(0)


def _rounded(value: float) -> float:
    """To the digits that fp32 has."""
    return float(f"{value:.7g}")


def _chosen_images(trained: Trained) -> tuple[str, Source]:
    settings, data = trained.settings, trained.settings.data
    named = {"predict.images": anchored(settings.predict.images), "data.test": data.test, "data.val": data.val}
    for key, setting in named.items():
        if setting:
            source = open_images(setting, key)
            return name_of(setting), source
    if held_out := trained.held_out():
        return "held out of data.train", held_out
    raise InputError(
        "predict has no images. Give a folder, an image or any source as --predict.images. "
        "For a run's own validation images, give its config.yaml as --config."
    )
