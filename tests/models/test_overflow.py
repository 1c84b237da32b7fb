import pytest
import torch

from pretrain.errors import InputError
from pretrain.models.build import build_network
from pretrain.models.fp32 import matching_modules, promoted
from pretrain.models.overflow import overflowing_modules

VIT = ("vit_tiny_patch16_224", {"patch_size": 4, "embed_dim": 16, "depth": 3, "num_heads": 2})
SWIN_SHAPE = {"patch_size": 2, "embed_dim": 16, "depths": [2, 2], "num_heads": [2, 2], "window_size": 4}
SWIN = ("swin_tiny_patch4_window7_224", {**SWIN_SHAPE, "drop_path_rate": 0.0})


def large_output(block):
    block.mlp.fc2.bias[0] = 2e5


def large_logits(block):
    block.attn.fused_attn = False
    block.attn.qkv.bias[: 2 * block.attn.proj.in_features] = 400


def large_sum(block):
    """Each of the two fits, with room to spare."""
    block.attn.proj.bias[0] = block.mlp.fc2.bias[0] = 3e4


@pytest.mark.parametrize(
    ("model", "block", "harm", "cure"),
    [
        (VIT, "blocks.1", large_output, "blocks.1.mlp"),
        (VIT, "blocks.1", large_logits, "blocks.1.attn"),
        (SWIN, "layers.0.blocks.0", large_output, "layers.0.blocks.0.mlp"),
        (SWIN, "layers.1.blocks.1", large_logits, "layers.1.blocks.1.attn"),
        (SWIN, "layers.1.blocks.0", large_sum, "layers.1.blocks.0"),
    ],
)
def test_the_search_finds_the_one_module_whose_promotion_restores_the_gradient(model, block, harm, cure):
    torch.manual_seed(0)
    network, images = build_network(*model, 5, 16, 3).eval(), torch.randn(4, 3, 16, 16)

    def loss(mixed=True):
        with torch.autocast("cpu", torch.float16, enabled=mixed):
            return network(images).float().logsumexp(1).sum()

    def gradient(mixed):
        return torch.cat([each.flatten() for each in torch.autograd.grad(loss(mixed), list(network.parameters()))])

    assert overflowing_modules(network, loss) == ()
    with torch.no_grad():
        harm(network.get_submodule(block))
        if harm is large_sum:
            network.layers[1].downsample.register_forward_hook(lambda _, __, output: output + 1e4)
    assert not gradient(mixed=True).isfinite().all()
    assert overflowing_modules(network, loss) == (cure,)
    with promoted(network, [cure]):
        assert torch.cosine_similarity(gradient(mixed=True), gradient(mixed=False), 0) > 0.999


def test_preventives_that_do_not_fit_the_model_are_refused():
    with pytest.raises(InputError, match=r"Did you mean blocks\.1\.mlp\?"):
        matching_modules(torch.nn.ModuleDict({"network": build_network(*VIT, 5, 16, 3)}), ["block.1.mlp"])
    for arch, shape in (SWIN, ("resnet10t", {})):
        with pytest.raises(InputError, match="has no qk-norm"):
            build_network(arch, shape, 5, 16, 3, qk_norm=True)
