import pytest

from pretrain.errors import InputError
from pretrain.models.build import build_network, window_for
from pretrain.models.cost import measure_cost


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


@pytest.mark.parametrize(
    ("arch", "arguments", "size", "window"),
    [
        ("swin_base_patch4_window7_224", {}, 384, 12),
        ("swin_base_patch4_window12_384", {}, 224, 7),
        ("swinv2_tiny_window8_256", {}, 384, 12),
        ("swin_base_patch4_window7_224", {}, 448, None),
        ("swin_base_patch4_window7_224", {}, 32, None),
        ("swin_base_patch4_window7_224", {"window_size": 6}, 384, None),
        ("deit_base_patch16_224", {}, 384, None),
    ],
)
def test_a_swins_window_follows_the_image_where_its_own_would_not_tile_it(arch, arguments, size, window):
    assert window_for(arch, arguments, size) == window


def test_no_drop_path_means_none_also_where_timm_has_another_default():
    swin = build_network("swin_tiny_patch4_window7_224", {"embed_dim": 24}, 5, 32, 3)
    assert not any(getattr(module, "drop_prob", 0) for module in swin.modules())
