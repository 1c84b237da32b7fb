"""The settings under `model`."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pretrain.settings.ranges import BelowOne, NonNegative, Positive, Range, Share, Whole

ClassOrder = Literal["timm", "torchvision"]


@dataclass(frozen=True)
class ModelSettings:
    arch: str | dict | None = None
    """Any timm model, or any nn.Module by class_path and init_args. By default the timm model of init_from."""
    arch_kwargs: dict = field(default_factory=dict)
    """Keyword arguments of that model. The image size and the class count come from the data."""
    init_from: str | None = None
    """Weights to start from: a run folder, a checkpoint or safetensors file, a model's folder, or hf-hub:NAME."""
    init_from_step: Literal["last", "best"] | Whole = "last"
    """Which checkpoint of a run folder in init_from."""
    init_from_ema: bool = False
    """Take the moving average in init_from instead of its live weights."""
    init_from_part: str | None = None
    """Of another trainer's file with several networks: the key or prefix of one, such as student."""
    class_names: str | None = None
    """A text file with the classes of the head in init_from, one a line in the head's order; or that list in JSON."""
    class_order: ClassOrder | None = None
    """How a head without names numbered its class folders: timm sorts 2, 10, a, B, and torchvision 10, 2, B, a."""
    keep_head: bool | None = None
    """Whether `fit` keeps the head of init_from; by default only if the classes are the same."""
    linear_probe: bool = False
    """Train the head alone. The rest computes as in evaluation, so without drop_path."""
    frozen: list[str] = field(default_factory=list)
    """Names or patterns of modules and parameters that stay as they are, such as patch_embed or blocks.[0-5]."""
    optimizer: Literal["adamw", "sgd", "lamb", "muon"] | str | dict = "adamw"
    """One of these, any other of timm's names such as lion, or the class_path and init_args of an Optimizer."""
    optimizer_kwargs: dict = field(default_factory=dict)
    """More keyword arguments of a named optimizer."""
    schedule: Literal["cosine", "cosine_after_warmup", "linear", "steps", "cooldown"] | dict = "cosine"
    """The learning rate after the warm-up; or the class_path and init_args of a Schedule. cosine is timm's."""
    lr: Positive = 1e-3
    """The peak learning rate. It is never rescaled."""
    min_lr: NonNegative | None = None
    """Where the schedule ends; by default a hundredth of lr."""
    warmup_lr: NonNegative | None = None
    """Where the warm-up starts; by default a thousandth of lr."""
    warmup_epochs: Annotated[float, Range(least=0, most=10**9)] = 5.0
    """Length of the linear warm-up."""
    warmup_steps: Whole | None = None
    """Replaces warmup_epochs when set."""
    cooldown_share: Share = 0.2
    """With the schedule cooldown, or finish_by: the last share of the run, in which the rate falls linearly."""
    decay_epochs: list[Annotated[float, Range(above=0, most=10**9)]] = field(default_factory=list)
    """With the schedule steps: after which epochs the rate drops; by default at 50 and 75 percent of the run."""
    decay_steps: list[Whole] = field(default_factory=list)
    """Replaces decay_epochs when set."""
    decay_rate: Share = 0.1
    """With the schedule steps: what each drop multiplies the rate by."""
    layer_decay: Share | None = None
    """The head learns at lr, and each layer before it at this share of the next one's rate. 0.75 is usual."""
    normalise_layer_gradients: bool = False
    """Scale the gradient of each parameter tensor to norm 1, before any clipping."""
    tensor_clip_val: Positive | None = None
    """Clip the gradient of each parameter tensor to this norm, as DINO does."""
    weight_decay: NonNegative = 0.05
    """Decoupled with AdamW and LAMB, added to the gradient with SGD. Biases, norms and positions get none."""
    final_weight_decay: NonNegative | None = None
    """The weight decay moves to this along a cosine over the run."""
    betas: tuple[BelowOne, BelowOne] = (0.9, 0.999)
    """Of AdamW and LAMB. Another optimizer keeps its own unless this is changed, as with eps and nesterov."""
    eps: Positive = 1e-8
    """Of AdamW and LAMB. timm's default for LAMB is 1e-6."""
    momentum: BelowOne = 0.9
    """Of SGD, and of each of timm's optimizers that has one."""
    nesterov: bool = True
    """Of SGD."""
    loss: Literal["cross_entropy", "bce"] = "cross_entropy"
    """bce is binary cross-entropy on the mixed, smoothed targets, averaged over the classes as in timm."""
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
    activation_checkpointing: bool = False
    """Compute each block again in the backward pass: far less memory, one more forward pass, the same result."""
    compile: bool | Literal["auto", "whole", "cuda_graphs", "autotune"] = "auto"
    """auto compiles long runs on a GPU, by block. whole and cuda_graphs make one graph; autotune tries more kernels."""
    class_path: str | None = None
    """Your own subclass of pretrain.training.modules.Pretraining or finetuning.Finetuning."""
    init_args: dict = field(default_factory=dict)
    """The arguments that this subclass adds."""

    def changed(self, names: Iterable[str]) -> list[str]:
        """Those of these settings that differ from their defaults."""
        defaults = ModelSettings()
        return [name for name in names if getattr(self, name) != getattr(defaults, name)]


def choice_name(choice: Any) -> str:
    """Of a value of model.arch, model.optimizer or model.schedule: the name, or the class_path."""
    return str((choice.get("class_path") if isinstance(choice, dict) else choice) or "")
