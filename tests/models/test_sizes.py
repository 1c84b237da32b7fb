"""A network on smaller images, against timm's own ways of computing the same."""

import copy

import pytest
import timm
import torch

from pretrain.models.sizes import stride_of, take_any_size

SMALL = {"num_classes": 5, "drop_path_rate": 0.0}
VIT = {"patch_size": 4, "embed_dim": 16, "depth": 1, "num_heads": 2, "img_size": (24, 32), **SMALL}
SWIN = {"patch_size": 2, "embed_dim": 8, "depths": (2, 2, 2), "num_heads": (1, 2, 2), **SMALL}


def randomised(name, **arguments):
    torch.manual_seed(0)
    network = timm.create_model(name, **arguments)
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    return network


@pytest.mark.parametrize(
    "more",
    [{}, {"no_embed_class": True}, {"reg_tokens": 2}, {"class_token": False, "global_pool": "avg"}, {"pos_embed": ""}],
    ids=str,
)
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_a_vit_computes_and_learns_as_timms_with_dynamic_sizes(more, is_dynamic):
    ours = randomised("vit_tiny_patch16_224", **VIT, **more, dynamic_img_size=is_dynamic)
    theirs = randomised("vit_tiny_patch16_224", **VIT, **more, dynamic_img_size=True)
    take_any_size(ours)
    for sides in [(12, 16), (24, 32), (16, 12), (12, 16)]:
        images = torch.randn(2, 3, *sides)
        own, expected = (torch.autograd.grad(each(images).square().sum(), each.parameters()) for each in (ours, theirs))
        torch.testing.assert_close(own, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("sides", "window"), [((32, 32), (4, 4)), ((40, 40), (5, 5)), ((48, 32), (6, 4)), ((56, 56), (7, 7))]
)
def test_a_swin_computes_as_one_built_for_that_size_with_the_middle_of_its_biases(sides, window):
    ours = randomised("swin_tiny_patch4_window7_224", **SWIN, img_size=56, window_size=7)
    theirs = timm.create_model("swin_tiny_patch4_window7_224", **SWIN, img_size=sides, window_size=window)
    rows, columns = (slice(7 - side, 6 + side) for side in window)
    theirs.load_state_dict(
        {
            name: each.unflatten(0, (13, 13))[rows, columns].flatten(0, 1) if "bias_table" in name else each
            for name, each in ours.state_dict().items()
        }
    )
    take_any_size(ours)
    ours(torch.zeros(1, 3, 24, 24))
    images = torch.randn(2, 3, *sides)
    torch.testing.assert_close(ours(images), theirs(images))


@pytest.mark.parametrize(
    ("name", "arguments", "stride"),
    [
        ("vit_tiny_patch16_224", VIT | {"img_size": 48}, 4),
        ("swin_tiny_patch4_window7_224", SWIN | {"img_size": 48, "window_size": 7}, 8),  # it pads
        ("swinv2_tiny_window8_256", SWIN | {"img_size": 48, "window_size": 6}, 8),
    ],
)
def test_after_any_smaller_size_it_is_the_network_that_it_was_and_so_is_a_copy(name, arguments, stride):
    network, images = randomised(name, **arguments), torch.randn(2, 3, 48, 48)
    before, names = network(images), list(network.state_dict())
    take_any_size(network)
    assert stride_of(network) == (stride, stride)
    for side in range(stride, 48, stride):
        with torch.inference_mode():
            network(images[..., :side, :side])
        network(images[..., :side, :side]).sum().backward()
        twin = copy.deepcopy(network)
        assert torch.equal(twin(images), before)
        assert torch.equal(network(images), before)
    assert list(network.state_dict()) == names
