"""Each option against timm's, in a bare Trainer. test_options_in_runs.py has them in whole runs."""

import copy

import lightning.pytorch as pl
import numpy as np
import pytest
import torch
from timm.data.mixup import mixup_target
from timm.loss import BinaryCrossEntropy
from timm.optim import Lamb as TimmLamb
from timm.optim import create_optimizer_v2
from timm.scheduler import CosineLRScheduler
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pretrain.errors import InputError
from pretrain.models.cost import measure_cost
from pretrain.objectives import Batch
from pretrain.optim.gradients import normalise_layers, tensor_norms
from pretrain.optim.lamb import Lamb
from pretrain.optim.optimizers import set_rate
from pretrain.optim.schedule import WarmupCosine
from pretrain.settings.data import DataSettings
from pretrain.settings.model import ModelSettings
from pretrain.settings.schema import Settings
from pretrain.training.device.hardware import ONE_BLOCK_SHARE
from pretrain.training.device.precision import SkippingPrecision
from pretrain.training.modules import Pretraining

pytestmark = pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")

VIT = {"arch": "vit_tiny_patch16_224", "arch_kwargs": {"embed_dim": 16, "depth": 3, "num_heads": 2}}
SWIN = {"arch": "swin_tiny_patch4_window7_224", "arch_kwargs": {"embed_dim": 8, "depths": [2, 2], "num_heads": [1, 2]}}
RESNET = {"arch": "resnet18", "arch_kwargs": {"channels": [8, 8, 8, 8]}}
PLAIN_SGD = {"optimizer": "sgd", "momentum": 0.0, "weight_decay": 0.0}


def module_of(size=32, **model):
    torch.manual_seed(0)
    settings = Settings(model=ModelSettings(**model), data=DataSettings(image_size=size))
    return Pretraining(settings, 5, WarmupCosine(0.1, 0.1, 0.1, 0, 1))


def changes_from_a_step(module, precision="fp32", **trainer):
    before = copy.deepcopy(module.network.state_dict())
    images = torch.randn(4, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    plugins = [SkippingPrecision(precision)]
    trainer = pl.Trainer(accelerator="cpu", max_steps=1, limit_val_batches=0, plugins=plugins, **quiet, **trainer)
    trainer.fit(module, iter([Batch(images, torch.arange(4), torch.eye(5)[:4], loss_weight=0.01)]))
    return {name: value - before[name] for name, value in module.network.state_dict().items()}


def test_bce_is_timms_on_mixed_and_smoothed_targets():
    logits, labels = torch.randn(6, 5), torch.tensor([0, 1, 2, 3, 4, 0])
    theirs = BinaryCrossEntropy()(logits, mixup_target(labels, 5, lam=0.3, smoothing=0.1))
    ours = module_of(**VIT, loss="bce").summed_loss(logits, mixup_target(labels, 5, lam=0.3, smoothing=0))
    torch.testing.assert_close(ours / 6, theirs)


@pytest.mark.parametrize(("precision", "clip"), [("fp32", None), ("fp16", None), ("fp16", 0.25)])
def test_every_layer_moves_equally_far_while_the_guard_sees_the_raw_norm(precision, clip):
    plain, normalised = module_of(**VIT, **PLAIN_SGD), module_of(**VIT, **PLAIN_SGD, normalise_layer_gradients=True)
    raw = changes_from_a_step(plain, precision)
    moves = changes_from_a_step(normalised, precision, gradient_clip_val=clip)
    length = 0.1 * (clip / len(moves) ** 0.5 if clip else 1)
    for name, move in moves.items():
        assert move.norm().item() == pytest.approx(length, rel=1e-3)
        assert torch.cosine_similarity(move.flatten(), raw[name].flatten(), dim=0) > 0.99
    norms = [each.trainer.precision_plugin.last_update.gradient_norm for each in (plain, normalised)]
    assert norms[0] == norms[1]


def test_a_gradient_of_zeros_stays_one():
    gradients = [torch.zeros(3), torch.full((4,), 3.0)]
    assert normalise_layers(gradients, tensor_norms(gradients)) == 1
    assert [each.tolist() for each in gradients] == [[0] * 3, [0.5] * 4]


def lamb_on_own_weights(kind):
    torch.manual_seed(0)
    weights = [each.requires_grad_() for each in (torch.randn(7, 5), torch.zeros(3, 3), torch.randn(9))]
    groups = [{"params": weights[:2], "weight_decay": 0.05}, {"params": weights[2:], "weight_decay": 0.0}]
    return weights, kind(groups, lr=0.01, betas=(0.9, 0.999), eps=1e-6)


def test_lamb_is_timms_and_a_skipped_step_leaves_no_trace():
    (weights, ours), (their_weights, theirs) = lamb_on_own_weights(Lamb), lamb_on_own_weights(TimmLamb)
    for size in (torch.nan, 3, 0.01, torch.inf, 0.5, 1e-5, 2):  # on both sides of its own clipping
        for weight, twin in zip(weights, their_weights, strict=True):
            weight.grad = size * torch.randn_like(weight)
            twin.grad = weight.grad.clone()
        ours.found_inf = torch.tensor(float(not np.isfinite(size)))
        ours.step()
        if np.isfinite(size):
            theirs.step()
        torch.testing.assert_close(weights, their_weights, rtol=0, atol=1e-6)


@pytest.mark.parametrize("model", [VIT, SWIN, RESNET], ids=lambda model: model["arch"])
def test_each_parameters_rate_and_decay_are_timms_at_each_step(model):
    module = module_of(**model, layer_decay=0.75)
    ours, rate = module.configure_optimizers(), WarmupCosine(0.1, 1e-4, 1e-5, 3, 10)
    theirs = create_optimizer_v2(module.network, "adamw", lr=0.1, weight_decay=0.05, layer_decay=0.75)
    scheduler = CosineLRScheduler(theirs, 10, lr_min=1e-5, warmup_t=3, warmup_lr_init=1e-4, t_in_epochs=False)

    def values(optimizer, key):
        return {id(weight): group[key] for group in optimizer.param_groups for weight in group["params"]}

    for step in range(10):
        set_rate(ours, rate(step))
        scheduler.step_update(step)
        assert values(ours, "lr") == pytest.approx(values(theirs, "lr"))
        assert ours.param_groups[0]["lr"] == rate(step)
    assert values(ours, "weight_decay") == values(theirs, "weight_decay")


def test_layer_decay_reaches_the_weights_and_the_first_group_is_unscaled_even_if_it_is_frozen():
    plain = changes_from_a_step(module_of(**VIT, **PLAIN_SGD))
    module = module_of(**VIT, **PLAIN_SGD, layer_decay=0.5, frozen=["head"])
    decayed = changes_from_a_step(module)
    for name, scale in {"head.bias": 0, "blocks.2.mlp.fc2.bias": 0.5, "cls_token": 0.5**4}.items():
        torch.testing.assert_close(decayed[name], scale * plain[name], rtol=1e-3, atol=1e-9)
    assert module.trainer.optimizers[0].param_groups[0]["lr"] == 0.1


@pytest.mark.parametrize(
    ("options", "moving"),
    [
        ({"linear_probe": True}, {"fc"}),
        ({"frozen": ["conv1.weight", "bn1", "layer[1-3]"]}, {"layer4", "fc"}),
        ({"frozen": ["conv1", "bn1", "layer[12]"], "activation_checkpointing": True}, {"layer3", "layer4", "fc"}),
    ],
)
def test_frozen_layers_keep_their_weights_and_statistics(options, moving):
    changes = changes_from_a_step(module_of(**RESNET, **options))
    assert {name.partition(".")[0] for name, change in changes.items() if change.any()} == moving


def test_frozen_layers_stay_in_evaluation_mode_when_a_callback_calls_train():
    network = module_of(**RESNET, frozen=["layer1"]).train().network
    assert (network.layer1[0].bn1.training, network.layer2[0].bn1.training) == (False, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({**VIT, "frozen": ["head", "patch_embd"]}, "no module or parameter patch_embd. Did you mean patch_embed?"),
        ({**RESNET, "frozen": ["stem.*"]}, "Its names begin with: conv1, bn1"),
        ({**VIT, "frozen": ["*"]}, "nothing to train"),
        ({**VIT, "frozen": ["head"], "linear_probe": True}, "nothing to train"),
        ({"arch": "dla46_c", "activation_checkpointing": True}, "cannot recompute"),
    ],
)
def test_what_cannot_be_done_is_refused(options, message):
    with pytest.raises(InputError) as error:
        module_of(**options)
    assert message in str(error.value)


@pytest.mark.parametrize("model", [VIT, SWIN, RESNET], ids=lambda model: model["arch"])
def test_recomputing_changes_neither_weights_nor_statistics(model):
    kept = changes_from_a_step(module_of(**model, drop_path=0.3))
    recomputed = changes_from_a_step(module_of(**model, drop_path=0.3, activation_checkpointing=True))
    torch.testing.assert_close(recomputed, kept, rtol=0, atol=0)


class PeakMemory(TorchDispatchMode):
    """The most bytes that were alive at once in the tensors that operations made."""

    def __init__(self, weights):
        super().__init__()
        self.known = {each.untyped_storage()._cdata for each in weights}
        self.alive, self.peak = {}, 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        output = operation(*args, **(kwargs or {}))
        self.alive = {ref: size for ref, size in self.alive.items() if not ref.expired()}
        for storage in (each.untyped_storage() for each in tree_leaves(output) if torch.is_tensor(each)):
            if storage._cdata not in self.known:
                self.alive[torch.multiprocessing.reductions.StorageWeakRef(storage)] = storage.nbytes()
        self.peak = max(self.peak, sum(self.alive.values()))
        return output


@pytest.mark.parametrize("option", ["activation_checkpointing", "linear_probe"])
def test_the_memory_estimate_covers_what_is_alive_at_once(option):
    kwargs = {"embed_dim": 32, "num_heads": 1, "patch_size": 4}
    module = module_of(arch="vit_tiny_patch16_224", arch_kwargs=kwargs, **{option: True})
    estimate = measure_cost(module.network, 3, 32).activation_bytes_per_image * ONE_BLOCK_SHARE
    module.prepare()
    with sdpa_kernel(SDPBackend.MATH), PeakMemory(module.parameters()) as memory:
        module(module.blank_images(8)).sum().backward()
    assert estimate / 10 < memory.peak / 8 < estimate
