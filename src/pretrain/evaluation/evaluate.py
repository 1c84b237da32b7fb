"""`pretrain validate` and `test` on one rank: score stored weights, head and all."""

import json
import math
import time
from dataclasses import replace
from functools import partial
from typing import Any

from pretrain.cluster.job import Job
from pretrain.data.loader import Loader
from pretrain.data.opening import open_source
from pretrain.data.source import require_labels_alike
from pretrain.data.splits import ScoredSplit, name_of, validation_split
from pretrain.data.survey import survey
from pretrain.errors import InputError
from pretrain.evaluation.trained import Trained
from pretrain.metrics.breakdown import breakdown_of
from pretrain.objectives.choice import objective_class, scored_classes
from pretrain.runs.breakdown import Breakdown
from pretrain.runs.evaluations import Evaluation
from pretrain.runs.folder import RunFolder, when_saved
from pretrain.runs.scores import describe_scores
from pretrain.settings.keys import flat_values
from pretrain.settings.schema import Settings
from pretrain.supervisor.heartbeat import Heartbeat
from pretrain.training.datamodule import ImageData
from pretrain.training.inheritance import FOR_INFERENCE
from pretrain.training.logging.plan import Line, breakdown_lines, print_plan
from pretrain.training.trainer import TrainerAssembly
from pretrain.training.unreadable import gathered, lines_about


def evaluate(job: Job, heart: Heartbeat) -> dict[str, Any]:
    """Gives the scores."""
    trained = Trained.open(job)
    keeps = job.command == "test" and job.rank.index == 0 and not trained.settings.trainer.fast_dev_run
    file = trained.weights.checkpoint
    saved = when_saved(file.path, file.step) if keeps and file else None  # now, since the run may go on meanwhile
    settings, module, hardware, rank = trained.settings, trained.module, trained.hardware, job.rank
    split = _chosen_split(job.command, trained)
    if module.head_size:
        require_labels_alike(split.source, split.name, trained.weights.is_multi_label)
    split = replace(split, labels=trained.rows_for(split.source, split.labels))
    assembly = TrainerAssembly(settings, job)
    flaws = survey(split.source, split.name, split.samples, settings.data).warnings if rank.index == 0 else []
    if trained.weights.record and "image_checksums" not in trained.weights.record:
        flaws += [f"these weights are from release 0.1.0, which {each}" for each in split.source.earlier_readings]
    warnings = [("warning", each) for each in (split.source.as_begun, *flaws) if each]
    trained.print_plan([("data", str(split)), *warnings], split.notes())
    if settings.dry_run:
        return {}
    trained.take_device(heart)
    batches = replace(split.batches(module.views, rank.index, rank.world_size), label_columns=module.label_columns)
    loader = Loader(batches, range(len(batches)), hardware.workers, hardware.device.is_gpu)
    trainer = assembly.trainer_for(hardware, [], [])
    score = trainer.validate if job.command == "validate" else trainer.test
    data = ImageData(settings.data, len(trained.classes), None, loader)
    score(module, datamodule=data, verbose=False)
    unreadable = lines_about(gathered(data, "val").values(), "val")
    scores = {name: value if math.isfinite(value) else None for name, value in module.scores.items()}
    if rank.index == 0:
        step, results = file.step if file else 0, module.by_class
        by_class = results and breakdown_of(results, step, trained.classes, split.source, module.views)
        lines = [*(("warning", line) for line in unreadable), ("result", describe_scores(module.scores))]
        lines += breakdown_lines(by_class) if by_class else []
        print_plan([*lines, _keep(trained, split, scores, saved, by_class)] if keeps else lines)
        print(json.dumps(scores))
    return scores


def _keep(
    trained: Trained,
    split: ScoredSplit,
    scores: dict[str, float | None],
    saved: float | None,
    by_class: Breakdown | None,
) -> Line:
    file, data = trained.weights.checkpoint, trained.settings.data
    if not file or saved is None:
        return ("note", "the score is not kept, since these weights were not taken from a run folder's checkpoints")
    now, then = flat_values(trained.settings), flat_values(Settings()) | trained.weights.settings
    changed = {key: now[key] for key in FOR_INFERENCE if now[key] != then[key] and key != "model.ema_decay"}
    changed |= {"model.class_names": names} if (names := now["model.class_names"]) != then["model.class_names"] else {}
    if now["trainer.precision"] not in ("auto", then["trainer.precision"]):
        changed["trainer.precision"] = now["trainer.precision"]
    evaluation = Evaluation(
        data=data.test or data.val or split.name,
        fingerprint=split.source.fingerprint(),
        limited_to=split.samples if split.samples < len(split.source) else None,
        checkpoint=file.path.stem,
        step=file.step,
        saved=saved,
        ema=file.is_average,
        settings=changed,
        scores=scores,
        time=round(time.time(), 3),
    )
    folder = RunFolder(file.path.absolute().parent.parent)
    try:
        return ("kept", f"{evaluation.keep_in(folder, by_class)}, for `pretrain report`")
    except OSError as error:
        return ("note", f"the score is not kept, since {folder.evaluations} cannot be written: {error.strerror}")


def _chosen_split(command: str, trained: Trained) -> ScoredSplit:
    settings, data, trainer = trained.settings, trained.settings.data, trained.settings.trainer
    classes, needs_labels = scored_classes(settings, trained.classes), objective_class(settings).classifies
    limit = int(trainer.fast_dev_run) or (
        trainer.limit_test_batches if command == "test" else trainer.limit_val_batches
    )
    if command == "test" and data.test:
        source = open_source(data.test, "data.test", needs_labels=needs_labels)
        name = name_of(data.test)
        split: ScoredSplit | None = ScoredSplit.of("data.test", name, source, data, classes, limit, needs_labels)
    else:
        begun_with = partial(trained.weights.record.get, "val_fingerprint")
        split = validation_split(data, trained.held_out(), classes, limit, begun_with, needs_labels)
    if not (split and split.samples):
        raise InputError(
            f"{command} has no images to score. Set data.{'test' if command == 'test' else 'val'}, "
            "or give a run's config.yaml as --config to use that run's images."
        )
    return split
