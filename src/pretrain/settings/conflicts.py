"""What is wrong with settings whose values each have the right type."""

import os
import re
from collections.abc import Iterator
from operator import gt
from typing import Any

from pretrain.settings.data import MOST_CHANNELS, DataSettings, in_pixels, sides_of
from pretrain.settings.limits import LONGEST_NAME_BYTES, LONGEST_PATH_BYTES
from pretrain.settings.schema import Settings


def conflicts_in(settings: Settings) -> Iterator[str]:
    objective, model, data, trainer = settings.objective, settings.model, settings.data, settings.trainer
    run_dir = os.fsencode(settings.run_dir or "")
    if len(run_dir) > LONGEST_PATH_BYTES or max(map(len, run_dir.split(b"/"))) > LONGEST_NAME_BYTES:
        yield "run_dir is too long for a file system. Shorten it."
    yield from _of_pixels(data)
    for name in ("crop_area", "crop_ratio", "blur_radius"):
        if (bounds := getattr(data.augment, name)) and bounds[0] > bounds[1]:
            yield f"data.augment.{name} must be [low, high], not {list(bounds)}."
    if data.augment.in_effect().repeats > max(1, data.global_batch_size // 2):
        yield "data.augment.repeats is over half of data.global_batch_size, so a batch cannot hold them. Lower it."
    for name in ("min_lr", "warmup_lr"):
        if (getattr(model, name) or 0) > model.lr:
            yield f"model.{name} ({getattr(model, name)}) is above the peak learning rate, {model.lr}. Lower it."
    if settings.gpus and not re.fullmatch(r"free:[1-9][0-9]{0,3}", settings.gpus):
        yield f"gpus must be like free:2, not {settings.gpus}. Otherwise set trainer.devices, as to 2 or [0, 1]."
    if trainer.max_steps == 0:
        yield "trainer.max_steps must be 1 or more. Use --dry_run to run no step."
    if trainer.devices in (0, []):
        yield "trainer.devices must be auto, 1 or more, or a list of GPUs."
    if isinstance(trainer.devices, list) and len(set(trainer.devices)) < len(trainer.devices):
        yield f"trainer.devices names a GPU twice: {trainer.devices}."
    if isinstance(model.arch, dict) and (model.arch_kwargs or model.qk_norm):
        yield (
            "model.arch_kwargs and model.qk_norm apply only to a timm model. Put a class's arguments in "
            "model.arch.init_args, and set these two to null and false."
        )
    if objective.init_args and objective.title == "classify":
        yield "the objective classify takes no objective.init_args. Set objective.name or objective.class_path too."
    if objective.teacher_settings and not objective.teacher:
        yield "objective.teacher_settings describes the weights in objective.teacher. Give those, or drop it."
    if model.final_weight_decay is not None and not model.weight_decay:
        yield "model.final_weight_decay needs a weight decay to start from. Set model.weight_decay above 0."
    if model.tensor_clip_val and model.normalise_layer_gradients:
        yield "model.normalise_layer_gradients leaves nothing for model.tensor_clip_val to clip. Set that to null."
    if model.init_args and not model.class_path:
        yield "model.init_args is for a model.class_path of your own. Put timm's arguments in model.arch_kwargs."


def _of_pixels(data: DataSettings) -> Iterator[str]:
    if isinstance(start := data.start_image_size, int | tuple) and any(map(gt, sides_of(start), data.sides)):
        yield f"data.start_image_size is above data.image_size ({in_pixels(data.sides)}). Lower it, or set it to auto."
    counts = {len(each) for each in (data.mean, data.std) if not isinstance(each, str)}
    if len(counts) > 1 or not all(0 < count <= MOST_CHANNELS for count in counts):
        yield "data.mean and data.std need one value each for each channel: three for RGB. Either may be auto."
    if not isinstance(data.mean, str) and not all(0 <= mean <= 1 for mean in data.mean):
        fix = "where data.value_range is that" if data.value_range else f"so divide {list(data.mean)} by 255"
        yield f"data.mean is on a scale from 0 to 1, {fix}."
    if isinstance(data.value_range, tuple):
        ranges: Any = (
            data.value_range if all(isinstance(each, tuple) for each in data.value_range) else [data.value_range]
        )
        if not ranges or any(low >= high for low, high in ranges):
            yield "data.value_range must be [low, high], with low below high, or such a pair for each channel."
