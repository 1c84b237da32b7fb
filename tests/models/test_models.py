import os

import pytest
import torch

from pretrain.errors import InputError
from pretrain.models.build import build_network
from pretrain.models.checkpoint import Checkpoint
from pretrain.models.cost import measure_cost
from pretrain.models.weights import load_weights


@pytest.mark.parametrize("arch", ["deit_tiny_distilled_patch16_224", "resnet10t", "swin_tiny_patch4_window7_224"])
def test_only_the_head_is_replaced(arch):
    old, new = (build_network(arch, {}, 5, 32, 3, drop_path=0.1) for _ in range(2))
    stored = {name: tensor + 1 for name, tensor in old.state_dict().items()}
    load_weights(new, stored, "old", keep_head=False)
    differing = [name for name, tensor in new.state_dict().items() if not torch.equal(tensor, stored[name])]
    assert differing
    assert all(len(stored[name]) == 5 for name in differing)


def test_weights_of_another_model_are_refused():
    old, new = (build_network("vit_tiny_patch16_224", {"depth": depth}, 5, 16 * depth, 3) for depth in (1, 2))
    with pytest.raises(InputError, match=r"lacks blocks\.1.*another shape for pos_embed"):
        load_weights(new, old.state_dict(), "old", keep_head=False)


@pytest.mark.parametrize(
    ("arch", "arguments", "message"),
    [
        ("vit_tiny_patch16_244", {}, "Did you mean vit_tiny_patch16_224?"),
        ("vit_tiny_patch16_224", {"dept": 2}, "Did you mean depth?"),
        ("swin_tiny_patch4_window7_224", {"depth": 2}, "Did you mean depths?"),
        ("vit_tiny_patch16_224", {"num_heads": 5}, "cannot build"),
        ("vit_tiny_patch16_224", {"num_classes": 9}, "comes from the data"),
    ],
)
def test_a_model_that_cannot_be_built_is_refused(arch, arguments, message):
    with pytest.raises(InputError) as error:
        build_network(arch, arguments, 5, 32, 3)
    assert message in str(error.value)


def test_the_cost_of_deit_tiny_is_the_published_one():
    cost = measure_cost(build_network("deit_tiny_patch16_224", {}, 1000, 224, 3), 3, 224)
    assert (cost.parameters, cost.flops_per_image / 6) == pytest.approx((5.72e6, 1.26e9), rel=0.01)


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"pretrain": Trap()}, tmp_path / "a.ckpt")
    with pytest.raises(InputError, match="not a checkpoint that pretrain wrote"):
        Checkpoint(tmp_path / "a.ckpt")
    assert not (tmp_path / "ran").exists()
