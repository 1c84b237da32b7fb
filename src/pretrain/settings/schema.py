"""Every setting, with its type, its default and, below it, its help."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

from pretrain.settings.job import JobSettings
from pretrain.settings.limits import Count, Limit, NonNegative, Positive, Probability, Whole
from pretrain.settings.recovery import CheckpointSettings, GuardSettings, RestartSettings
from pretrain.settings.trainer import TrainerSettings

SourceSetting = str | dict
"""A formula's name, a path, or a `class_path` with its `init_args`."""

Share = Annotated[float, Limit(above=0, most=1)]
BelowOne = Annotated[float, Limit(least=0, below=1)]


@dataclass(frozen=True)
class ModelSettings:
    arch: str | None = None
    """Any timm model. With init_from it defaults to the model of those weights."""
    arch_kwargs: dict = field(default_factory=dict)
    """Keyword arguments of that model. The image size and the class count come from the data."""
    init_from: str | None = None
    """A run folder or one of its checkpoints. `fit` takes the weights and replaces the head."""
    init_from_ema: bool = False
    """Take the moving average in init_from instead of its live weights."""
    optimizer: Literal["adamw", "sgd"] = "adamw"
    """Biases, norms and position embeddings get no weight decay."""
    lr: Positive = 1e-3
    """The peak learning rate. It is never rescaled."""
    min_lr: NonNegative | None = None
    """Where the cosine ends; by default a hundredth of lr."""
    warmup_lr: NonNegative | None = None
    """Where the warm-up starts; by default a thousandth of lr."""
    warmup_epochs: NonNegative = 5.0
    """Length of the linear warm-up."""
    warmup_steps: Whole | None = None
    """Replaces warmup_epochs when set."""
    weight_decay: NonNegative = 0.05
    """Decoupled with AdamW, added to the gradient with SGD."""
    betas: tuple[BelowOne, BelowOne] = (0.9, 0.999)
    """Of AdamW."""
    eps: Positive = 1e-8
    """Of AdamW."""
    momentum: BelowOne = 0.9
    """Of SGD."""
    nesterov: bool = True
    """Of SGD."""
    label_smoothing: BelowOne = 0.1
    """The share of each target that is spread over all classes."""
    drop_path: BelowOne = 0.0
    """Stochastic depth, at the last block."""
    ema_decay: BelowOne | None = None
    """Keep a moving average of the weights, and validate it beside them."""
    z_loss: NonNegative = 0.0
    """Weight of the squared log of the softmax's sum, which keeps logits from drifting. 1e-4 is usual."""
    qk_norm: bool = False
    """Normalise a ViT's queries and keys, which keeps attention logits from growing."""
    fp32_attention: bool = False
    """Run all attention in fp32, whatever trainer.precision is."""
    fp32_modules: list[str] = field(default_factory=list)
    """Names or patterns of modules to run in fp32, such as blocks.11.mlp. The guard adds its own."""
    compile: bool = False
    """Run the model through torch.compile."""
    class_path: str | None = None
    """Your own subclass of pretrain.training.modules.Pretraining or Finetuning."""
    init_args: dict = field(default_factory=dict)
    """The arguments that this subclass adds."""


@dataclass(frozen=True)
class AugmentSettings:
    enabled: bool = True
    """False trains on the evaluation view, with none of the settings below."""
    crop_area: tuple[Share, Share] | None = (0.08, 1.0)
    """Range of the random crop's share of the image; null takes the evaluation view."""
    crop_ratio: tuple[Positive, Positive] = (3 / 4, 4 / 3)
    """Range of its width over its height."""
    interpolation: Literal["random", "bilinear", "bicubic"] = "random"
    """For the crop and for RandAugment."""
    hflip: Probability = 0.5
    """Chance of a left-right flip."""
    vflip: Probability = 0.0
    """Chance of a top-bottom flip."""
    rand_augment: str | None = "rand-m9-mstd0.5-inc1"
    """A RandAugment string as timm reads it, or null."""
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
        return replace(self, crop_area=None, hflip=0, vflip=0, rand_augment=None, repeats=1, erase_prob=0, mix_prob=0)


@dataclass(frozen=True)
class DataSettings:
    train: SourceSetting | None = None
    """A formula's name, a folder of class folders, tar shards, an IDX file, or a class_path."""
    val: SourceSetting | None = None
    """The source that `fit` and `validate` score."""
    test: SourceSetting | None = None
    """The source that `test` scores; by default val."""
    held_out_instances: Whole = 0
    """With a formula as train and no val: validate on this many unseen images of each class."""
    num_classes: Count | None = None
    """For a training set with numbered classes whose highest numbers have no images."""
    image_size: Count = 224
    """The side of the model's square input."""
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    """For each channel, from 0 to 1. One value, here and in std, makes a one-channel model."""
    std: tuple[Positive, ...] = (0.229, 0.224, 0.225)
    """For each channel."""
    global_batch_size: Count = 1024
    """Images in one optimizer step, over all ranks."""
    micro_batch_size: Count | None = None
    """The most images that a rank takes at once; by default what is estimated to fit."""
    num_workers: Whole | None = None
    """Loader processes for each rank; by default chosen from its cores."""
    eval_crop: Share = 0.875
    """The central share of the short side that evaluation sees."""
    eval_interpolation: Literal["bilinear", "bicubic"] = "bicubic"
    """For the evaluation view."""
    augment: AugmentSettings = field(default_factory=AugmentSettings)

    @property
    def channels(self) -> int:
        return len(self.mean)


@dataclass(frozen=True)
class Settings:
    run_dir: str | None = None
    """Where the run lives. The same command starts it, continues it, or says that it is finished."""
    seed_everything: Annotated[int, Limit(least=0, below=2**32)] = 42
    """Decides the first weights, the order of the samples and all augmentation."""
    dry_run: bool = False
    """Check everything, print the plan and stop. Needs no GPU."""
    time_limit: str | Positive | None = None
    """Save and exit 75 by this time after the start: 90s, 30m, 4h, 24:00:00, or seconds."""
    gpus: str | None = None
    """free:N takes N idle GPUs of a shared server, within CUDA_VISIBLE_DEVICES. It replaces trainer.devices."""
    wait_for_gpus: bool = False
    """Wait until that many are idle."""
    detach: bool = False
    """Go on in the background, with the output in run_dir/job.log."""
    ckpt_path: str | None = None
    """The checkpoint that `fit` forks into a new run_dir, or that `validate` and `test` score."""
    model: ModelSettings = field(default_factory=ModelSettings)
    data: DataSettings = field(default_factory=DataSettings)
    checkpoint: CheckpointSettings = field(default_factory=CheckpointSettings)
    guard: GuardSettings = field(default_factory=GuardSettings)
    restart: RestartSettings = field(default_factory=RestartSettings)
    job: JobSettings = field(default_factory=JobSettings)
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
