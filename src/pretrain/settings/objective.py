"""The settings under `objective` and `probe`, and the defaults that each objective brings for the others."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pretrain.settings.data import SourceSetting
from pretrain.settings.ranges import Count


@dataclass(frozen=True)
class ObjectiveSettings:
    name: Literal["classify", "distill", "mae", "simmim", "dino"] = "classify"
    """The training method. classify is supervised. The others need no labels, and bring their own defaults for
    data.augment."""
    class_path: str | None = None
    """Your own method or loss: a subclass of pretrain.objectives.Objective. It replaces objective.name."""
    init_args: dict = field(default_factory=dict)
    """The objective's own arguments, such as mask_ratio for mae."""
    teacher: str | None = None
    """For distill: the teacher's weights, given like model.init_from."""
    teacher_settings: dict = field(default_factory=dict)
    """For distill: settings of the teacher that its weights lack, or that should differ, such as {model: {arch:
    resnet50}, data: {image_size: 224}}."""

    @property
    def title(self) -> str:
        return self.class_path or self.name


@dataclass(frozen=True)
class ProbeSettings:
    """Labelled images that measure the features: by k-NN at each validation, and with `pretrain probe`."""

    train: SourceSetting | None = None
    """Labelled images for scoring the features, given like data.train. They are the neighbours of the k-NN score at
    each validation, and `pretrain probe` fits its linear classifier to them."""
    val: SourceSetting | None = None
    """The labelled images that k-NN and the linear probe classify. By default a fifth of probe.train is held out."""
    images_per_class: Count | None = None
    """Take only the first so many images of each class of probe.train."""
    neighbours: Count = 20
    """The k of k-NN: how many nearest neighbours vote."""


_UNMIXED: dict[str, Any] = {"data.augment.mix_prob": 0.0}
_PLAIN = _UNMIXED | {
    "data.augment.rand_augment": None,
    "data.augment.erase_prob": 0.0,
    "data.augment.interpolation": "bicubic",
}
DEFAULTS_OF: dict[str, dict[str, Any]] = {
    "distill": _UNMIXED,
    "mae": _PLAIN
    | {"data.augment.crop_area": (0.2, 1.0), "model.betas": (0.9, 0.95), "model.schedule": "cosine_after_warmup"},
    "simmim": _PLAIN | {"data.augment.crop_area": (0.67, 1.0), "trainer.gradient_clip_val": 5.0},
    "dino": _PLAIN
    | {
        "data.augment.crop_area": (0.4, 1.0),
        "data.augment.colour_jitter": (0.4, 0.4, 0.2, 0.1),
        "data.augment.jitter_prob": 0.8,
        "data.augment.grey_prob": 0.2,
        "data.augment.blur_prob": (1.0, 0.1, 0.5),
        "data.augment.solarise_prob": (0.0, 0.2, 0.0),
        "model.schedule": "cosine_after_warmup",
        "model.tensor_clip_val": 3.0,
    },
}
"""As each method was published. They go beneath everything that the user wrote."""
