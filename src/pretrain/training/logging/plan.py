"""The first lines of a run: what it will do, and on what."""

from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor

from pretrain.cluster.job import Job
from pretrain.data.splits import describe_source, name_of
from pretrain.errors import counted, printable, some_of
from pretrain.models.build import window_for
from pretrain.models.cost import Cost
from pretrain.recovery.policy import Attempt
from pretrain.recovery.window import describe_cut
from pretrain.runs.breakdown import Breakdown
from pretrain.settings.data import MEASURABLE, DataSettings, in_pixels
from pretrain.settings.durations import moment_text
from pretrain.settings.measuring import left_to_measure
from pretrain.settings.model import choice_name
from pretrain.training.device.hardware import Hardware
from pretrain.training.device.needs import caching_for, host_memory, starvation_warning
from pretrain.training.modules import Pretraining
from pretrain.training.optimization import describe_optimization
from pretrain.training.run import Run

Line = tuple[str, str]
_MOST_NUMBERS = 8
_CLASSES_PRINTED = 10


def print_plan(lines: Iterable[Line]) -> None:
    print("\n".join(f"{topic:11}{text}" for topic, text in lines))


def machine_lines(job: Job, hardware: Hardware, module: Pretraining) -> list[Line]:
    settings, rank, device, planned = module.settings, job.rank, hardware.device, job.layout.planned
    ranks = f"{counted(rank.world_size, 'rank')} on {counted(job.layout.nodes, 'node')}"
    if rank.world_size > 1:
        ranks += f", {'NCCL' if device.is_gpu else 'gloo'}, started by {rank.launcher}"
    helpers = f"{counted(hardware.threads, 'thread')} and {counted(hardware.workers, 'loader worker')} per rank"
    precision = hardware.precision + " with loss scaling" * (hardware.precision == "fp16")
    if settings.trainer.precision == "auto":
        precision = f"{precision} (auto)" if device.memory_bytes else "auto: bf16 if the GPU has it, else fp16 or fp32"
    size = f"{_millions(module.network.parameters())} parameters, {in_pixels(settings.data.image_size)}"
    if window := window_for(str(settings.model.arch), settings.model.arch_kwargs, settings.data.image_size):
        size += f", window {window}"
    return [
        (
            "hardware",
            f"{ranks}; {device.name}" + f"; {helpers}" * bool(planned.cores if planned else device.memory_bytes),
        ),
        ("precision", precision),
        ("model", f"{choice_name(settings.model.arch)}: {size}{', compiled' * bool(hardware.compile)}"),
        *_pixel_lines(job, settings.data),
    ]


def _pixel_lines(job: Job, data: DataSettings) -> Iterator[Line]:
    if not (data.value_range or left_to_measure(job.given)):
        return
    parts = [counted(data.channels, "channel") + (" at full depth" if data.value_range else " of 8 bits")]
    for name in MEASURABLE:
        if values := getattr(data, name):
            parts.append(f"data.{name} {_numbers(values)}")
    yield "pixels", "; ".join(parts)


def _numbers(values: Any) -> str:
    if not isinstance(values, tuple):
        return f"{values:g}"
    return f"[{', '.join([*map(_numbers, values[:_MOST_NUMBERS]), *['...'] * (len(values) > _MOST_NUMBERS)])}]"


def training_plan(
    run: Run, attempt: Attempt, hardware: Hardware, module: Pretraining, cost: Cost, weights: str
) -> list[Line]:
    settings, steps = run.settings, run.steps
    assert settings.data.train is not None
    batch = str(run.shares(hardware))
    if not (hardware.device.memory_bytes or settings.data.micro_batch_size):
        batch += ", if they fit; else more micro-batches"
    if (repeats := module.views.augment.repeats) > 1:
        batch += f"; each image {repeats} times"
    length = f"{steps.total:,} = {round(steps.total / steps.per_epoch, 4):,.10g} epochs x {steps.per_epoch:,}"
    every = f"every {steps.validate_every:,} steps" if steps.validate_every else "at the end"
    without_val = f"no validation set, only the features' effective rank; {every}" if run.rank_source else "none"
    caching = caching_for(run, module.views, hardware, cost, attempt.remedies)
    return [
        ("run", run_line(run, attempt)),
        *machine_lines(run.job, hardware, module),
        *_task_lines(module),
        ("weights", attempt.checkpoint or weights),
        ("train", describe_source(name_of(settings.data.train), run.train)),
        ("val", f"{run.val}; {every}" if run.val else without_val),
        *([("probe", f"k-NN of {run.probe.val}, among {run.probe.train}; {every}")] if run.probe else []),
        ("batch", batch),
        ("steps", length),
        *_stage_lines(run, hardware),
        *_deadline_lines(run, attempt),
        ("optimizer", describe_optimization(settings.model, steps, run.recipe.in_effect or {})),
        *([("decoding", str(caching))] if caching.sets else []),
        ("memory", host_memory(run, hardware, cost, caching)),
        *remedy_lines(attempt),
        *(("changed", change) for change in attempt.changes),
        *(("note", note) for note in run.notes),
        *(("warning", text) for text in [*run.warnings, starvation_warning(run, hardware, cost)] if text),
    ]


def _stage_lines(run: Run, hardware: Hardware) -> Iterator[Line]:
    for since, size in run.steps.stages if len(run.steps.stages) > 1 else ():
        images = run.shares(hardware, since).largest_micro_batch
        yield "" if since else "resizing", f"{in_pixels(size)} from step {since:,}, in micro-batches of {images:,}"


def _deadline_lines(run: Run, attempt: Attempt) -> Iterator[Line]:
    if attempt.window:
        yield "deadline", f"{moment_text(attempt.window.closes)}; it cools down early if its steps do not fit"
    if attempt.cuts:
        yield "deadline", describe_cut(attempt.cuts[0].step, run.steps.last, run.steps.total)
    if attempt.leaves_cooldown:
        yield "deadline", "it goes on from before its cooldown"
    elif attempt.start and attempt.start.cuts and not attempt.cuts:
        fix = f"To avoid that, give its run's milestone-{attempt.start.cuts[0].step:08}.ckpt"
        yield "warning", f"ckpt_path was saved during a cooldown, so the learning rate jumps back up. {fix}"


def _task_lines(module: Pretraining) -> Iterator[Line]:
    chosen, objective = module.settings.objective, module.objective
    if chosen.title != "classify":
        own = [each for each in objective.parameters() if each.requires_grad]
        parts = [objective.describe(), f"trains {_millions(own)} parameters more" * bool(own)]
        yield "objective", ": ".join(filter(None, [chosen.title, "; ".join(filter(None, parts))]))
    if module.label_columns:
        yield "labels", "several per image, so the loss is binary cross-entropy, and the scores are mAP and F1"
    if (balance := module.settings.data.balance) != "none":
        yield "balance", "each class is drawn equally often" if balance == "sample" else "each class weighs the same"
    if module.frozen.parameters:
        count = _millions(map(module.network.get_parameter, module.frozen.parameters))
        what = "all but the head" if module.settings.model.linear_probe else some_of(module.settings.model.frozen)
        yield "frozen", f"{what}: {count} parameters"


def breakdown_lines(by_class: Breakdown) -> list[Line]:
    lines = [("baseline", baseline)] if (baseline := by_class.baseline()) else []
    lines += [("" if at else "classes", line) for at, line in enumerate(by_class.lines(_CLASSES_PRINTED))]
    return lines + [("warning", printable(each)) for each in by_class.warnings()]


def _millions(weights: Iterable[Tensor]) -> str:
    count = sum(each.numel() for each in weights)
    return f"{count / 1e6:.2f}M" if count >= 10_000 else f"{count:,}"


def remedy_lines(attempt: Attempt) -> list[Line]:
    return [("remedy", line) for line in attempt.remedies.described()]


def run_line(run: Run, attempt: Attempt) -> str:
    if run.folder is None:
        return "nothing is written"
    if attempt.finished:
        return f"{run.folder.path}: finished at step {attempt.first_step:,}"
    state = f"continues from step {attempt.first_step:,}" if attempt.checkpoint else "starts"
    return f"{run.folder.path}: {state}" + f" (attempt {attempt.number})" * (attempt.number > 1)
