"""The settings under `model`."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pretrain.settings.ranges import BelowOne, NonNegative, Positive, Range, Share, Whole

ClassOrder = Literal["timm", "torchvision"]


@dataclass(frozen=True)
class ModelSettings:
    arch: str | dict | None = None
    """The architecture: any timm model name, or any nn.Module by class_path and init_args. By default the timm model of
    model.init_from."""
    arch_kwargs: dict = field(default_factory=dict)
    """Keyword arguments for that timm model, such as {depth: 6}. The image size and the number of classes come from the
    data."""
    init_from: str | None = None
    """Pre-trained weights to fine-tune or score: a run folder, a checkpoint or safetensors file, a model's folder, or
    hf-hub:NAME for the Hugging Face hub."""
    init_from_step: Literal["last", "best"] | Whole = "last"
    """If model.init_from is a run folder: which checkpoint to take, as last, best or the number of a step."""
    init_from_ema: bool = False
    """Take the exponential moving average (EMA) of the weights in model.init_from."""
    init_from_part: str | None = None
    """If model.init_from holds several networks: the key or prefix of the one to take, such as student."""
    class_names: str | None = None
    """The class names of the head in model.init_from: a text file with one a line, in the head's order, or a JSON
    list."""
    class_order: ClassOrder | None = None
    """If that head has no class names: how its trainer sorted the class folders. timm sorts 2, 10, a, B, and
    torchvision 10, 2, B, a."""
    keep_head: bool | None = None
    """Whether fine-tuning keeps the classification head of model.init_from. By default it does only if the classes are
    the same."""
    linear_probe: bool = False
    """Freeze the backbone and train only the head. The backbone runs in evaluation mode, so without drop path."""
    frozen: list[str] = field(default_factory=list)
    """Layers to freeze: names or patterns of modules and parameters, such as patch_embed or blocks.[0-5]."""
    optimizer: Literal["adamw", "sgd", "lamb", "muon"] | str | dict = "adamw"
    """The optimizer: adamw, sgd, lamb, muon, another of timm's names such as lion, or the class_path and init_args of a
    torch Optimizer."""
    optimizer_kwargs: dict = field(default_factory=dict)
    """More keyword arguments for an optimizer that is given by name."""
    schedule: Literal["cosine", "cosine_after_warmup", "linear", "steps", "cooldown"] | dict = "cosine"
    """The learning rate schedule after the warm-up, or the class_path and init_args of your own Schedule. cosine counts
    from step 0, as in timm. cooldown is constant, and then falls linearly."""
    lr: Positive = 1e-3
    """The peak learning rate. It is not scaled by the batch size or the number of GPUs."""
    min_lr: NonNegative | None = None
    """The learning rate at the end of the schedule. By default a hundredth of model.lr."""
    warmup_lr: NonNegative | None = None
    """The learning rate at the start of the warm-up. By default a thousandth of model.lr."""
    warmup_epochs: Annotated[float, Range(least=0, most=10**9)] = 5.0
    """The length of the learning rate's linear warm-up, in epochs."""
    warmup_steps: Whole | None = None
    """The length of the warm-up in steps. If set, it replaces model.warmup_epochs."""
    cooldown_share: Share = 0.2
    """With the schedule cooldown, or with finish_by: the share of the run, at its end, in which the learning rate falls
    linearly."""
    decay_epochs: list[Annotated[float, Range(above=0, most=10**9)]] = field(default_factory=list)
    """With the schedule steps: the epochs after which the learning rate drops. By default it drops at 50 and 75 percent
    of the run."""
    decay_steps: list[Whole] = field(default_factory=list)
    """With the schedule steps: the steps after which the learning rate drops. If set, they replace
    model.decay_epochs."""
    decay_rate: Share = 0.1
    """With the schedule steps: what each drop multiplies the learning rate by."""
    layer_decay: Share | None = None
    """Layer-wise learning rate decay: the head has model.lr, and each layer this share of the next one's learning rate.
    0.75 is usual."""
    normalise_layer_gradients: bool = False
    """Scale the gradient of each parameter tensor to norm 1, before any clipping."""
    tensor_clip_val: Positive | None = None
    """Clip the gradient of each parameter tensor to this norm, as DINO does. For the usual gradient clipping, see
    trainer.gradient_clip_val."""
    weight_decay: NonNegative = 0.05
    """The weight decay. It is decoupled with AdamW and LAMB, and added to the gradient with SGD. Biases, normalisation
    layers and position embeddings get none."""
    final_weight_decay: NonNegative | None = None
    """If set, the weight decay moves from model.weight_decay to this value along a cosine over the run."""
    betas: tuple[BelowOne, BelowOne] = (0.9, 0.999)
    """The betas of AdamW and LAMB. Any other optimizer keeps its own unless you change this."""
    eps: Positive = 1e-8
    """The epsilon of AdamW and LAMB; timm's default for LAMB is 1e-6. Any other optimizer keeps its own unless you
    change this."""
    momentum: BelowOne = 0.9
    """The momentum of SGD, and of each of timm's optimizers that has one."""
    nesterov: bool = True
    """Whether SGD uses Nesterov momentum. Any other optimizer keeps its own choice unless you change this."""
    loss: Literal["cross_entropy", "bce"] = "cross_entropy"
    """The classification loss. bce is binary cross-entropy, averaged over the classes as in timm. Multi-label data
    always gets bce."""
    label_smoothing: BelowOne = 0.1
    """Label smoothing: the share of each target that is spread over all classes."""
    drop_path: BelowOne = 0.0
    """The drop path rate (stochastic depth) of the last block. It rises to this from 0 at the first."""
    ema_decay: BelowOne | None = None
    """Keep an exponential moving average (EMA) of the weights with this decay, such as 0.9998, and validate it too."""
    z_loss: NonNegative = 0.0
    """The weight of the z-loss, the squared log of the softmax's sum, which keeps logits from drifting. 1e-4 is
    usual."""
    qk_norm: bool = False
    """Normalise a ViT's queries and keys (QK norm), which keeps attention logits from growing."""
    fp32_attention: bool = False
    """Run all attention in fp32, whatever trainer.precision is."""
    fp32_modules: list[str] = field(default_factory=list)
    """Names or patterns of modules to run in fp32, such as blocks.11.mlp. The run adds those that it finds to
    overflow."""
    activation_checkpointing: bool = False
    """Gradient checkpointing: compute each block again in the backward pass. It needs far less GPU memory and one more
    forward pass, and gives the same result."""
    compile: bool | Literal["auto", "whole", "cuda_graphs", "autotune"] = "auto"
    """Whether to use torch.compile. true compiles block by block, and auto does so for long runs on a GPU. whole and
    cuda_graphs make one graph, and autotune tries more kernels."""
    class_path: str | None = None
    """Your own LightningModule: a subclass of pretrain.training.modules.Pretraining, or with model.init_from of
    pretrain.training.finetuning.Finetuning."""
    init_args: dict = field(default_factory=dict)
    """The arguments that the class in model.class_path adds."""

    def changed(self, names: Iterable[str]) -> list[str]:
        """Those of these settings that differ from their defaults."""
        defaults = ModelSettings()
        return [name for name in names if getattr(self, name) != getattr(defaults, name)]


def choice_name(choice: Any) -> str:
    """Of a value of model.arch, model.optimizer or model.schedule: the name, or the class_path."""
    return str((choice.get("class_path") if isinstance(choice, dict) else choice) or "")
