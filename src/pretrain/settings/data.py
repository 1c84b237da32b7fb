"""The settings under `data`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

from pretrain.settings.limits import MOST_PROCESSES
from pretrain.settings.ranges import BelowOne, Count, NonNegative, Positive, Probability, Range, Share, Whole

SourceSetting = str | dict
"""The name of a formula or a public set, a path, or a `class_path` with its `init_args`."""
Radius = Annotated[float, Range(above=0, most=100)]
ChanceByView = Probability | tuple[Probability, Probability, Probability]
AUTO = "auto"
MEASURABLE = ("value_range", "mean", "std")
MOST_CHANNELS = 1024
Finite = Annotated[float, Range(least=-1e30, most=1e30)]
Side = Annotated[int, Range(least=1, most=8192)]
Size = int | Sequence[int]
"""The side of a square, or a height and a width."""
Sides = tuple[int, int]


def sides_of(size: Size) -> Sides:
    height, width = size if isinstance(size, Sequence) else (size, size)
    return height, width


def in_pixels(size: Size) -> str:
    height, width = sides_of(size)
    return f"{height} px" if height == width else f"{height} x {width} px"


@dataclass(frozen=True)
class AugmentSettings:
    enabled: bool = True
    """False trains on the evaluation view, with none of the settings below."""
    crop_area: tuple[Share, Share] | None = (0.08, 1.0)
    """Range of the random crop's share of the image; null takes the evaluation view."""
    crop_ratio: tuple[Positive, Positive] = (3 / 4, 4 / 3)
    """Range of its width over its height, as a multiple of that of data.image_size."""
    interpolation: Literal["random", "bilinear", "bicubic"] = "random"
    """For the crop and for RandAugment."""
    hflip: Probability = 0.5
    """Chance of a left-right flip."""
    vflip: Probability = 0.0
    """Chance of a top-bottom flip."""
    rand_augment: str | None = "rand-m9-mstd0.5-inc1"
    """A RandAugment string as timm reads it, or null."""
    three_augment: bool = False
    """DeiT III's 3-Augment: one of grey, solarisation and blur, before the colour jitter."""
    colour_jitter: tuple[NonNegative, NonNegative, NonNegative, NonNegative] | None = None
    """The most change of [brightness, contrast, saturation, hue], as in torchvision's ColorJitter; hue up to 0.5."""
    jitter_prob: Probability = 1.0
    """Chance of that colour jitter."""
    grey_prob: Probability = 0.0
    """Chance of turning grey."""
    blur_prob: ChanceByView = 0.0
    """Chance of a Gaussian blur. Three are for dino's first, second and local views; other views take the first."""
    blur_radius: tuple[Radius, Radius] = (0.1, 2.0)
    """Range of its standard deviation, in pixels of the view."""
    solarise_prob: ChanceByView = 0.0
    """Chance of inverting the levels from 128 up. One or three, as in blur_prob."""
    repeats: Count = 1
    """Repeated augmentation: each image of a batch appears this often, augmented differently."""
    erase_prob: Probability = 0.25
    """Chance of random erasing."""
    erase_mode: Literal["noise", "constant"] = "noise"
    """What fills the erased box: timm's `pixel` or `const`."""
    mixup_alpha: NonNegative = 0.8
    """0 turns mixup off."""
    cutmix_alpha: NonNegative = 1.0
    """0 turns CutMix off."""
    mix_prob: Probability = 1.0
    """Chance that a pair of images is mixed at all."""
    cutmix_share: Probability = 0.5
    """Chance of CutMix instead of mixup, when both are on."""

    @property
    def mixes(self) -> bool:
        return bool(self.mix_prob and (self.mixup_alpha or self.cutmix_alpha))

    def in_effect(self) -> "AugmentSettings":
        if self.enabled:
            return self
        plain = replace(self, three_augment=False, colour_jitter=None, grey_prob=0, blur_prob=0, solarise_prob=0)
        return replace(plain, crop_area=None, hflip=0, vflip=0, rand_augment=None, repeats=1, erase_prob=0, mix_prob=0)


@dataclass(frozen=True)
class DataSettings:
    train: SourceSetting | None = None
    """A formula or a public set by name, class folders, shards, a CSV, Parquet, CIFAR or IDX files, or a class_path."""
    val: SourceSetting | None = None
    """The source that `fit` and `validate` score."""
    test: SourceSetting | None = None
    """The source that `test` scores; by default val."""
    held_out_instances: Whole = 0
    """With a formula as train and no val: validate on this many unseen images of each class."""
    held_out_share: BelowOne = 0.0
    """With no val: keep this share of each class out of training, and validate on it. Every run takes the same."""
    images_per_class: Count | None = None
    """Train on only this many images of each class."""
    images_per_class_seed: Whole | None = None
    """Chooses them at random; null takes the first ones."""
    balance: Literal["none", "sample", "weight"] = "none"
    """For classes of unequal size: sample draws each class equally often, and weight makes rare ones count more."""
    max_unreadable: Probability = 0.05
    """The share of the training images that may be unreadable, and be replaced, before the run stops."""
    num_classes: Annotated[int, Range(least=1, most=10**6)] | None = None
    """For a training set with numbered classes whose highest numbers have no images."""
    image_size: Side | tuple[Side, Side] = 224
    """Of the model's input: the side of a square, or [height, width]."""
    start_image_size: Side | tuple[Side, Side] | Literal["auto"] | None = None
    """Progressive resizing: train at this size first, then half way to image_size. auto is about half of image_size."""
    full_size_share: Share = 0.3
    """With start_image_size: the last share of the steps, which are at image_size."""
    value_range: tuple[Finite, Finite] | tuple[tuple[Finite, Finite], ...] | Literal["auto"] | None = None
    """The pixel values that become 0 and 1, for all channels or for each, or auto to measure them. With it, images keep
    all their bits and channels, and mean and std are measured unless you give them. null reads 8-bit grey or RGB."""
    mean: tuple[float, ...] | Literal["auto"] = (0.485, 0.456, 0.406)
    """For each channel, from 0 to 1, or auto to measure it. The model gets as many channels as there are values."""
    std: tuple[Positive, ...] | Literal["auto"] = (0.229, 0.224, 0.225)
    """For each channel, or auto."""
    global_batch_size: Annotated[int, Range(least=1, most=2**24)] = 1024
    """Images in one optimizer step, over all ranks."""
    micro_batch_size: Count | None = None
    """The most images that a rank takes at once; by default what is estimated to fit."""
    num_workers: Annotated[int, Range(least=0, most=MOST_PROCESSES)] | None = None
    """Loader processes for each rank; by default chosen from its cores."""
    eval_crop: Share = 0.875
    """The central share of the short side that evaluation sees."""
    eval_crop_mode: Literal["center", "squash"] = "center"
    """Before that crop, center resizes in proportion, and squash gives the whole image the input's shape."""
    eval_interpolation: Literal["bilinear", "bicubic"] = "bicubic"
    """For the evaluation view."""
    views: dict | None = None
    """The class_path and init_args of your own subclass of pretrain.augment.views.Views."""
    augment: AugmentSettings = field(default_factory=AugmentSettings)

    @property
    def normalisation(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        assert self.mean != "auto", "it is not measured yet"
        assert self.std != "auto", "it is not measured yet"
        return self.mean, self.std

    @property
    def channels(self) -> int:
        return len(self.normalisation[0])

    @property
    def sides(self) -> Sides:
        return sides_of(self.image_size)
