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
    """false turns all data augmentation off: training images are only resized and cropped, as in validation."""
    crop_area: tuple[Share, Share] | None = (0.08, 1.0)
    """Random resized crop: the [least, most] share of the image's area (timm's scale). null crops as validation
    does."""
    crop_ratio: tuple[Positive, Positive] = (3 / 4, 4 / 3)
    """The [least, most] aspect ratio of that crop, width over height, relative to that of data.image_size."""
    interpolation: Literal["random", "bilinear", "bicubic"] = "random"
    """The interpolation of the random crop and of RandAugment."""
    hflip: Probability = 0.5
    """The probability of a horizontal flip."""
    vflip: Probability = 0.0
    """The probability of a vertical flip."""
    rand_augment: str | None = "rand-m9-mstd0.5-inc1"
    """The RandAugment policy, written as for timm's --aa. null turns it off."""
    three_augment: bool = False
    """DeiT III's 3-Augment: one of greyscale, solarisation and blur, before the colour jitter."""
    colour_jitter: tuple[NonNegative, NonNegative, NonNegative, NonNegative] | None = None
    """Colour jitter: the largest change of [brightness, contrast, saturation, hue], as in torchvision's ColorJitter.
    Hue goes up to 0.5."""
    jitter_prob: Probability = 1.0
    """The probability of the colour jitter."""
    grey_prob: Probability = 0.0
    """The probability of turning an image to greyscale."""
    blur_prob: ChanceByView = 0.0
    """The probability of a Gaussian blur. For dino, a list gives one each for the first crop, the second and the local
    crops; other objectives take the first."""
    blur_radius: tuple[Radius, Radius] = (0.1, 2.0)
    """The [least, most] standard deviation of the blur, in pixels of the cropped image."""
    solarise_prob: ChanceByView = 0.0
    """The probability of solarisation, which inverts pixel values from 128 up. A list is read as in blur_prob."""
    repeats: Count = 1
    """Repeated augmentation: each image of a batch appears this many times, augmented differently."""
    erase_prob: Probability = 0.25
    """The probability of random erasing."""
    erase_mode: Literal["noise", "constant"] = "noise"
    """What fills the erased box: noise is timm's `pixel`, and constant is its `const`."""
    mixup_alpha: NonNegative = 0.8
    """Mixup's alpha. 0 turns mixup off."""
    cutmix_alpha: NonNegative = 1.0
    """CutMix's alpha. 0 turns CutMix off."""
    mix_prob: Probability = 1.0
    """The probability that a pair of images gets mixup or CutMix. 0 turns both off."""
    cutmix_share: Probability = 0.5
    """The probability of CutMix instead of mixup, when both are on."""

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
    """The training set: a folder of images, WebDataset shards, a CSV table, Parquet, CIFAR or IDX files, the name of a
    formula or a public data set, or your own class_path."""
    val: SourceSetting | None = None
    """The validation set, given like data.train. `fit` and `validate` score it."""
    test: SourceSetting | None = None
    """The test set, given like data.train. `test` scores it; by default it takes the validation set."""
    held_out_instances: Whole = 0
    """If data.train is a formula and data.val is not set: validate on this many unseen images of each class."""
    held_out_share: BelowOne = 0.0
    """If data.val is not set: split this share of each class off the training set, as the validation set. The split is
    the same in every run."""
    images_per_class: Count | None = None
    """Train on only this many images of each class, as for few-shot learning."""
    images_per_class_seed: Whole | None = None
    """The seed that chooses those images at random. null takes the first ones."""
    balance: Literal["none", "sample", "weight"] = "none"
    """For imbalanced classes. sample draws each class equally often, and weight gives rare classes more weight in the
    loss."""
    max_unreadable: Probability = 0.05
    """The share of the training images that may be corrupt or unreadable before the run stops. Other images take their
    place."""
    num_classes: Annotated[int, Range(least=1, most=10**6)] | None = None
    """The number of classes, by default that of the training set. Set it if the labels are numbers, and the highest
    have no images."""
    image_size: Side | tuple[Side, Side] = 224
    """The model's input resolution in pixels: the side of a square, or [height, width]."""
    start_image_size: Side | tuple[Side, Side] | Literal["auto"] | None = None
    """Progressive resizing: train at this size in pixels first, then half way to data.image_size, then at that. auto is
    about half of data.image_size."""
    full_size_share: Share = 0.3
    """With data.start_image_size: the share of the steps, at the end of the run, that have the full image size."""
    value_range: tuple[Finite, Finite] | tuple[tuple[Finite, Finite], ...] | Literal["auto"] | None = None
    """For 16-bit, float or multi-channel images: the [low, high] pixel values that become 0 and 1, for all channels or
    for each, or auto to measure them. Images then keep all their bits and channels, and data.mean and data.std are
    measured unless you give them. null reads 8-bit grey or RGB."""
    mean: tuple[float, ...] | Literal["auto"] = (0.485, 0.456, 0.406)
    """Normalisation: the mean of each channel on a scale from 0 to 1, or auto to measure it. The model gets as many
    input channels as there are values."""
    std: tuple[Positive, ...] | Literal["auto"] = (0.229, 0.224, 0.225)
    """Normalisation: the standard deviation of each channel on that scale, or auto to measure it."""
    global_batch_size: Annotated[int, Range(least=1, most=2**24)] = 1024
    """The batch size: images in one optimizer step, over all GPUs together."""
    micro_batch_size: Count | None = None
    """The most images that one GPU takes at once; gradient accumulation makes up the batch. Lower it if the GPU runs
    out of memory. By default as many as are estimated to fit."""
    num_workers: Annotated[int, Range(least=0, most=MOST_PROCESSES)] | None = None
    """Data loader worker processes for each GPU. By default chosen from the number of cores."""
    eval_crop: Share = 0.875
    """The centre crop for validation, testing and prediction, as a share of the image's short side (timm's
    crop_pct)."""
    eval_crop_mode: Literal["center", "squash"] = "center"
    """How the image is resized before that crop: center keeps its aspect ratio, and squash gives it the input's
    shape."""
    eval_interpolation: Literal["bilinear", "bicubic"] = "bicubic"
    """The interpolation for validation, testing and prediction."""
    views: dict | None = None
    """Your own augmentation: the class_path and init_args of a subclass of pretrain.augment.views.Views."""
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
