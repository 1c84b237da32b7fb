import re

import pytest
import timm
import torch

from pretrain.errors import InputError
from pretrain.models.build import build_network
from pretrain.models.formats.class_names import imagenet_synsets
from pretrain.models.formats.stored import StoredWeights
from pretrain.models.weights.heads import choose_head
from pretrain.models.weights.loading import load_weights
from tests.models.networks import RESNET, SWIN, VIT, gap, images, trained

ALL_FIVE = range(5)
DISTILLED = "deit_tiny_distilled_patch16_224", VIT[1]


def stored(network, **known):
    return StoredWeights("old", dict(network.state_dict()), **known)


@pytest.mark.parametrize("model", [DISTILLED, RESNET, SWIN], ids=lambda model: model[0])
def test_only_the_head_is_replaced(model):
    old, new = trained(model), build_network(*model, 5, 32, 3)
    assert load_weights(new, stored(old), None) == []
    differing = [tensor for name, tensor in new.state_dict().items() if not tensor.equal(old.state_dict()[name])]
    assert differing
    assert all(len(tensor) == 5 for tensor in differing)


@pytest.mark.parametrize(
    ("model", "told"), [(VIT, "pos_embed from [1, 197, 16] to [1, 577, 16]"), (SWIN, "169 to 529")]
)
def test_from_224_to_384_px_the_model_is_the_one_that_timm_makes(model, told):
    old, new = trained(model, size=224), build_network(*model, 5, 384, 3).eval()
    (done,) = load_weights(new, stored(old), ALL_FIVE)
    assert told in done
    source = {"state_dict": old.state_dict(), "num_classes": 5}
    window = {"window_size": 12} if model is SWIN else {}
    timms = timm.create_model(model[0], True, pretrained_cfg_overlay=source, img_size=384, **model[1], **window)
    assert gap(new, timms.eval(), images(384)) == 0


def test_a_swin_from_before_timm_0_9_is_mapped():
    old, new = trained(SWIN, size=224), build_network(*SWIN, 5, 224, 3).eval()
    tensors = {
        "layers.0.blocks.1.attn_mask": torch.zeros(1),
        "layers.0.blocks.0.attn.relative_position_index": torch.zeros(1),
    }
    for name, tensor in old.state_dict().items():
        name = re.sub(r"(\d)\.downsample", lambda match: f"{int(match[1]) - 1}.downsample", name)
        tensors[name.replace("head.fc", "head")] = tensor
    (done,) = load_weights(new, StoredWeights("old", tensors), ALL_FIVE)
    assert "mapped" in done
    assert gap(old, new, images(224)) == 0


@pytest.mark.parametrize("model", [VIT, RESNET], ids=lambda model: model[0])
@pytest.mark.parametrize(("before", "after"), [(3, 1), (1, 3)])
def test_a_grey_image_gives_the_same_logits_with_one_channel_and_three(model, before, after):
    old, new, grey = trained(model, channels=before), build_network(*model, 5, 32, after).eval(), images(channels=1)
    assert "resized" in load_weights(new, stored(old), ALL_FIVE)[0]
    assert torch.allclose(old(grey.repeat(1, before, 1, 1)), new(grey.repeat(1, after, 1, 1)), atol=1e-5)


def test_prefixes_come_off_and_what_is_left_out_is_named():
    old, new = trained(VIT), build_network(*VIT, 5, 32, 3).eval()
    tensors = {f"module.net._orig_mod.{name}": tensor for name, tensor in old.state_dict().items()}
    tensors |= {"loss.weight": torch.ones(5), "module.net._orig_mod.mask_token": torch.ones(1)}
    done = load_weights(new, StoredWeights("old", tensors), ALL_FIVE)
    assert done == [
        "took off the prefix module.net._orig_mod.",
        "left out loss.weight, module.net._orig_mod.mask_token",
    ]
    assert gap(old, new, images()) == 0


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ((VIT[0], VIT[1] | {"depth": 3}), r"lacks blocks\.2"),
        ((VIT[0], VIT[1] | {"depth": 1}), r"no place for: blocks\.1"),
        ((VIT[0], VIT[1] | {"embed_dim": 32}), r"another shape for cls_token \(\[1, 1, 16\], not \[1, 1, 32\]\)"),
        ((VIT[0], VIT[1] | {"num_heads": 4}), "has 2 attention heads, not 4"),
        (DISTILLED, "lacks dist_token"),
        (SWIN, "lacks"),
        (RESNET, "lacks"),
    ],
)
def test_weights_of_another_model_are_refused(model, message):
    settings = {"model.arch": VIT[0], "model.arch_kwargs": VIT[1], "data.image_size": 32}
    with pytest.raises(InputError, match=f"old does not fit this model.*{message}"):
        load_weights(build_network(*model, 5, 32, 3), stored(trained(VIT), settings=settings), None)


def test_weights_of_a_run_that_went_nan_are_refused():
    old = trained(VIT)
    old.norm.weight.data[3] = torch.nan
    with pytest.raises(InputError, match=r"NaN or infinity in norm\.weight"):
        load_weights(build_network(*VIT, 5, 32, 3), stored(old), None)


PETS, DIGITS, ATOMS = ["cat", "dog", "eel"], ["0", "1", "2"], ["00000", "00001", "00002"]


@pytest.mark.parametrize(
    ("old", "new", "fingerprint", "keep", "rows"),
    [
        (PETS, PETS, "other", None, [0, 1, 2]),
        (PETS, ["dog", "eel", "cat"], "other", None, [1, 2, 0]),
        (PETS, ["cat", "dog", "fox"], "other", None, None),
        (PETS, ["cat", "eel"], "other", None, None),
        (PETS, ["cat", "eel"], "other", True, [0, 2]),
        (PETS, PETS, "same", False, None),
        (DIGITS, DIGITS, "other", None, None),  # MNIST and Fashion-MNIST
        (ATOMS, ATOMS, "other", None, None),  # two formulas
        (DIGITS, DIGITS, "same", None, [0, 1, 2]),
        (None, PETS, "other", None, None),
        (None, PETS, "other", True, [0, 1, 2]),
    ],
)
def test_the_head_stays_only_on_evidence_that_the_classes_are_the_same(old, new, fingerprint, keep, rows):
    weights = StoredWeights("old", {"head.weight": torch.zeros(3, 4)}, classes=old, train_fingerprint="same")
    chosen = choose_head(weights, new, fingerprint, keep).rows
    assert (chosen and list(chosen)) == rows


def test_a_formulas_1000_classes_are_not_imagenets():
    weights = StoredWeights("old", {"module.head.weight": torch.zeros(1000, 4)})
    assert choose_head(weights, imagenet_synsets(1000), "", None).rows is None
    with pytest.raises(InputError, match="a head of 1,000 classes"):
        choose_head(weights, PETS, "", True)


def test_a_kept_head_follows_the_new_order_of_the_classes():
    old, new, order = trained(SWIN), build_network(*SWIN, 5, 32, 3).eval(), [3, 0, 4, 1, 2]
    load_weights(new, stored(old), order)
    assert gap(lambda batch: old(batch)[:, order], new, images()) < 1e-6
