"""`pretrain validate` and `test` on one rank: score stored weights, head and all."""

import json
import math
from dataclasses import replace

import torch

from pretrain.augment.views import Views
from pretrain.cluster.job import Job
from pretrain.data.loader import Loader
from pretrain.data.opening import open_source
from pretrain.data.splits import ScoredSplit, name_of, validation_split
from pretrain.errors import EXIT_FINISHED, InputError
from pretrain.models.checkpoint import Checkpoint
from pretrain.models.cost import measure_cost
from pretrain.models.weights import load_weights
from pretrain.recovery.remedies import Remedies
from pretrain.runs.folder import RunFolder
from pretrain.settings.layers import COMMAND_LINE
from pretrain.settings.resolve import resolve
from pretrain.settings.schema import Settings
from pretrain.training.assembly import TrainerAssembly, build_module
from pretrain.training.datamodule import ImageData
from pretrain.training.hardware import device_of, fit_to_device, require_visible
from pretrain.training.inheritance import resolve_over
from pretrain.training.peers import connect
from pretrain.training.plan import machine_lines, print_plan
from pretrain.training.scores import describe_scores

# Not class_path: a checkpoint must not be able to name code to run.
_INHERITED = (
    "model.arch",
    "model.arch_kwargs",
    "model.ema_decay",
    "model.qk_norm",
    "model.fp32_attention",
    "model.fp32_modules",
    "data.image_size",
    "data.mean",
    "data.std",
    "data.eval_crop",
    "data.eval_interpolation",
)


def evaluate(job: Job) -> int:
    torch.set_num_threads(1)
    checkpoint = _chosen_checkpoint(job, resolve(job.layers).settings)
    settings, notes = resolve_over(checkpoint.record["settings"], _INHERITED, str(checkpoint.path), job.layers)
    stored = checkpoint.record["settings"]
    is_about_the_start = stored["model.init_from_ema"] and stored["model.init_from"] == settings.model.init_from
    only_ema = settings.model.init_from_ema and not is_about_the_start
    if only_ema or not checkpoint.has_ema:
        settings = replace(settings, model=replace(settings.model, ema_decay=None))
    classes, device, rank = checkpoint.record["classes"], device_of(job), job.rank
    split = _chosen_split(job.command, settings, classes)
    module = build_module(settings, len(classes))
    load_weights(module.network, checkpoint.weights(only_ema), str(checkpoint.path), keep_head=True)
    if module.ema:
        load_weights(module.ema, checkpoint.weights(ema=True), str(checkpoint.path), keep_head=True)
    cost = measure_cost(module.network, settings.data.channels, settings.data.image_size)
    remedies = _remedies_for(settings, checkpoint)
    module.apply_remedies(remedies)
    hardware = fit_to_device(device, job, settings, cost, remedies)
    assembly = TrainerAssembly(settings, job)
    if rank.index == 0:
        print_plan(
            [
                *machine_lines(job, settings, hardware, cost),
                ("weights", f"{'EMA of ' * only_ema}{checkpoint.path} (step {checkpoint.step:,})"),
                ("data", str(split)),
                *(("remedy", line) for line in remedies.described()),
                *(("note", note) for note in notes + split.notes()),
            ]
        )
    if settings.dry_run:
        return EXIT_FINISHED
    require_visible(device)
    connect(rank, device.torch_device)
    torch.set_num_threads(hardware.threads)
    batches = split.batches(Views(settings.data), rank.index, rank.world_size)
    loader = Loader(batches, range(len(batches)), hardware.workers, device.is_gpu)
    trainer = assembly.trainer_for(hardware, [], [])
    score = trainer.validate if job.command == "validate" else trainer.test
    score(module, datamodule=ImageData(settings.data, len(classes), None, loader), verbose=False)
    if rank.index == 0:
        print_plan([("result", describe_scores(module.scores))])
        print(json.dumps({name: value if math.isfinite(value) else None for name, value in module.scores.items()}))
    return EXIT_FINISHED


def _remedies_for(settings: Settings, checkpoint: Checkpoint) -> Remedies:
    """What overflowed in training overflows here too."""
    stored = Remedies.stored_in(checkpoint.record)
    is_unchanged = settings.trainer.precision in ("auto", checkpoint.record["settings"]["trainer.precision"])
    return Remedies(stored.fp32_modules, stored.precision if is_unchanged else None)


def _chosen_checkpoint(job: Job, settings: Settings) -> Checkpoint:
    """A fine-tuning command has both a run and an init_from. With `validate` in place of `fit`, it means the run."""
    init_from = settings.model.init_from
    flags = {assignment.key for layer in job.layers for assignment in layer if assignment.origin == COMMAND_LINE}
    own = None
    if settings.run_dir and (RunFolder(settings.run_dir).last.exists() or not (init_from or settings.ckpt_path)):
        own = Checkpoint.find(settings.run_dir, "run_dir")
    # A fork's config.yaml names the checkpoint that it came from, which is not its result.
    is_origin = own and "ckpt_path" not in flags and own.record["settings"]["ckpt_path"] == settings.ckpt_path
    if settings.ckpt_path and not is_origin:
        return Checkpoint.find(settings.ckpt_path, "ckpt_path")
    if own and ("model.init_from" not in flags or init_from in (None, own.record["settings"]["model.init_from"])):
        return own
    if not init_from:
        raise InputError(f"{job.command} needs weights. Give a run folder or a checkpoint as --model.init_from.")
    return Checkpoint.find(init_from, "model.init_from")


def _chosen_split(command: str, settings: Settings, classes: list[str]) -> ScoredSplit:
    data, trainer = settings.data, settings.trainer
    limit = int(trainer.fast_dev_run) or (
        trainer.limit_test_batches if command == "test" else trainer.limit_val_batches
    )
    if command == "test" and data.test:
        source = open_source(data.test, "data.test")
        split: ScoredSplit | None = ScoredSplit.of("data.test", name_of(data.test), source, data, classes, limit)
    else:
        holds_out = data.train and data.held_out_instances and not data.val
        train = open_source(data.train, "data.train") if data.train and holds_out else None
        split = validation_split(data, train, classes, limit)
    if not (split and split.samples):
        raise InputError(f"{command} has no images to score. Set data.{'test' if command == 'test' else 'val'}.")
    return split
