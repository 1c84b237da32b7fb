import copy
from pathlib import Path

import pytest
import timm
import torch
from timm.optim import Muon as TimmsMuon
from torch import nn

from pretrain.optim.muon import Muon, hidden_matrices, orthogonalised
from pretrain.settings.layers import layers_from
from pretrain.settings.resolve import resolve
from tests.commands import actions, checkpoint, fit, weight_gap
from tests.faults import fault
from tests.training.probes import probe

MUON = ["--model.optimizer", "muon"]


def names_of_matrices(name, objective=None, **arguments):
    network = timm.create_model(name, **arguments)
    matrices = hidden_matrices(network, objective or nn.Module())
    return {name for name, weight in network.named_parameters() if weight in matrices}


def test_it_takes_the_blocks_matrices_and_leaves_the_rest_to_adamw():
    layers = ("attn.qkv", "attn.proj", "mlp.fc1", "mlp.fc2")
    assert names_of_matrices("deit_tiny_distilled_patch16_224", depth=1) == {f"blocks.0.{at}.weight" for at in layers}
    of_swin = {f"layers.{depth}.blocks.0.{at}.weight" for depth in (0, 1) for at in layers}
    for name in ("swin_tiny_patch4_window7_224", "swinv2_tiny_window8_256"):
        assert names_of_matrices(name, depths=(1, 1), num_heads=(3, 6)) == {
            *of_swin,
            "layers.1.downsample.reduction.weight",
        }
    of_resnet = names_of_matrices("test_resnet")
    assert ("layer1.0.conv1.weight" in of_resnet, {"conv1.0.weight", "fc.weight"} & of_resnet) == (True, set())


@pytest.mark.parametrize("shape", [(3, 8, 32), (2, 32, 8)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("size", [1e-12, 1e6])
def test_a_matrix_keeps_its_singular_vectors_and_its_singular_values_come_near_1(shape, dtype, size):
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * size
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    values = left.mT @ orthogonalised(matrices, 5, dtype).float() @ right.mT
    diagonal = values.diagonal(dim1=1, dim2=2)
    assert 0.6 < diagonal.min() < diagonal.max() < 1.25
    assert (values - diagonal.diag_embed()).abs().max() < 0.05
    assert not orthogonalised(torch.zeros(shape), 5, dtype).any()


@pytest.mark.parametrize("nesterov", [True, False])
def test_it_moves_the_matrices_as_timms_muon_does_and_the_rest_as_torchs_adamw(nesterov):
    torch.manual_seed(0)
    start = [torch.randn(shape) for shape in [(8, 24), (24, 8), (8, 24), (8, 8), (8,)]]
    ours, theirs = ([nn.Parameter(each.clone()) for each in start] for _ in range(2))
    shared = {"lr": 0.01, "weight_decay": 0.1}
    optimizers = [
        Muon(ours, matrices=set(ours[:3]), nesterov=nesterov, **shared),
        TimmsMuon(theirs[:3], nesterov=nesterov, ns_coefficients="original", **shared),
        torch.optim.AdamW(theirs[3:], betas=(0.9, 0.95), **shared),
    ]
    for _ in range(6):
        for own, other in zip(ours, theirs, strict=True):
            own.grad = torch.randn_like(own)
            other.grad = own.grad.clone()
        for each in optimizers:
            each.step()
    for first, own, other in zip(start[:3], ours, theirs, strict=False):
        assert (own - other).norm() < 0.03 * (other - first).norm()  # timm's works in bf16
    torch.testing.assert_close(ours[3:], theirs[3:])


def test_a_matrix_without_a_gradient_stays_as_it_is():
    weights = [nn.Parameter(torch.ones(4, 4)) for _ in range(2)]
    before, weights[1].grad = copy.deepcopy(weights), torch.eye(4)
    Muon(weights, lr=0.1, weight_decay=0.1).step()
    assert [*map(torch.equal, weights, before)] == [True, False]


def test_a_matrix_whose_gradients_have_died_stays_finite_while_its_momentum_fades():
    optimizer = Muon([weight := nn.Parameter(torch.ones(4, 8))], lr=1e-3, momentum=0.5)
    for step in range(150):
        weight.grad = torch.eye(4, 8) * (step == 0)
        optimizer.step()
    assert weight.isfinite().all()


def test_three_ranks_share_the_work_learn_as_one_and_resume_bit_for_bit():
    plain = [*MUON, "--model.drop_path", 0, "--model.arch_kwargs.proj_drop_rate", 0, "--model.eps", 1e-4]
    three = [*plain, "--trainer.devices", 3, "--checkpoint.every_steps", 4]
    fit("one", *plain)
    fit("three", *three, *probe("CountsMatrices"))
    fit("killed", *three, *fault("Crash", how="SIGKILL", step=11, times=1))
    assert weight_gap("one", "three") < 1e-4
    assert (actions("killed"), weight_gap("three", "killed")) == (["restart"], 0)
    assert sorted(int(Path(f"matrices-{rank}").read_text()) for rank in range(3)) == [2 * 12, 3 * 12, 3 * 12]
    states = checkpoint("three")["optimizer_states"][0]["state"].values()
    assert sum(bool(each["momentum_buffer"].any()) for each in states if "momentum_buffer" in each) == 8


@pytest.mark.parametrize(
    ("words", "is_doubted"),
    [("finetune/cifar10", True), ("finetune/cifar10 --model.lr 1e-3", False), ("imagenet-1k", False)],
)
def test_a_rate_that_was_chosen_for_sgd_is_doubted(words, is_doubted):
    recipe, *flags = words.split()
    notes = resolve(layers_from(["--config", recipe, "--config", "parts/fast", *flags])).notes
    assert any("model.lr was chosen for sgd" in note for note in notes) == is_doubted
