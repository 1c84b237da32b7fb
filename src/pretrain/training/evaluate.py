"""`pretrain validate` and `test` on one rank: score stored weights, head and all."""

import json
import math

from pretrain.augment.views import Views
from pretrain.cluster.job import Job
from pretrain.data.loader import Loader
from pretrain.data.opening import open_source
from pretrain.data.splits import ScoredSplit, hold_out, name_of, validation_split
from pretrain.errors import EXIT_FINISHED, InputError
from pretrain.health.heartbeat import Heartbeat
from pretrain.settings.schema import Settings
from pretrain.training.assembly import TrainerAssembly
from pretrain.training.datamodule import ImageData
from pretrain.training.plan import print_plan
from pretrain.training.scores import describe_scores
from pretrain.training.trained import Trained
from pretrain.training.unreadable import gathered, lines_about


def evaluate(job: Job, heart: Heartbeat) -> int:
    trained = Trained.open(job)
    settings, module, hardware, rank = trained.settings, trained.module, trained.hardware, job.rank
    split = _chosen_split(job.command, settings, trained.classes)
    assembly = TrainerAssembly(settings, job)
    trained.print_plan([("data", str(split))], split.notes())
    if settings.dry_run:
        return EXIT_FINISHED
    trained.take_device(heart)
    batches = split.batches(Views(settings.data), rank.index, rank.world_size)
    loader = Loader(batches, range(len(batches)), hardware.workers, hardware.device.is_gpu)
    trainer = assembly.trainer_for(hardware, [], [])
    score = trainer.validate if job.command == "validate" else trainer.test
    data = ImageData(settings.data, len(trained.classes), None, loader)
    score(module, datamodule=data, verbose=False)
    unreadable = lines_about(gathered(data, "val"), "val")
    if rank.index == 0:
        print_plan([*(("warning", line) for line in unreadable), ("result", describe_scores(module.scores))])
        print(json.dumps({name: value if math.isfinite(value) else None for name, value in module.scores.items()}))
    return EXIT_FINISHED


def _chosen_split(command: str, settings: Settings, classes: list[str]) -> ScoredSplit:
    data, trainer = settings.data, settings.trainer
    limit = int(trainer.fast_dev_run) or (
        trainer.limit_test_batches if command == "test" else trainer.limit_val_batches
    )
    if command == "test" and data.test:
        source = open_source(data.test, "data.test")
        split: ScoredSplit | None = ScoredSplit.of("data.test", name_of(data.test), source, data, classes, limit)
    else:
        holds_out = not data.val and (data.held_out_instances or data.held_out_share)
        held_out = hold_out(data, open_source(data.train, "data.train"))[1] if data.train and holds_out else None
        split = validation_split(data, held_out, classes, limit)
    if not (split and split.samples):
        raise InputError(
            f"{command} has no images to score. Set data.{'test' if command == 'test' else 'val'}, "
            "or give a run's config.yaml as --config for its own."
        )
    return split
