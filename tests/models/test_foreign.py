"""The checkpoints that the field's scripts write. The right values are those of their published code, and of timm."""

import json
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torchvision import transforms

from pretrain.errors import InputError
from pretrain.models.formats.foreign import foreign_weights
from pretrain.models.weights.loading import load_weights
from pretrain.models.weights.opening import open_weights, weights_of
from pretrain.settings.data import sides_of
from pretrain.settings.keys import flat_values
from pretrain.settings.layers import layers_from
from pretrain.settings.model import ModelSettings
from pretrain.settings.resolve import resolve
from pretrain.training.inheritance import FOR_INFERENCE, inherit
from tests.models.networks import VIT, backbone, gap, images, rebuilt, shaken, trained, view_for
from tests.samples import photo

TINY = "deit_tiny_patch16_224"
BIAS = {"head.weight": torch.zeros(2, 2)}


def of(content, part=None):
    return foreign_weights(Path("a.pth"), content, part)


def planned(weights, *flags):
    settings, notes = inherit(weights, FOR_INFERENCE, resolve(layers_from(list(flags))))
    return flat_values(settings), "\n".join(notes)


def outline(arch, **options):
    with torch.device("meta"):
        return timm.create_model(arch, **options).state_dict()


def below(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def timms_args(model, **given):
    unset = dict.fromkeys(("mean", "std", "crop_pct", "img_size", "input_size", "in_chans", "gp"))
    return Namespace(**{"model": model, "model_kwargs": {}, "interpolation": "", **unset, **given})


@pytest.fixture(scope="module")
def tiny():
    return shaken(timm.create_model(TINY, img_size=32, num_classes=0))


def test_each_of_timms_tags_brings_its_own_preprocessing():
    for tag in timm.list_pretrained():
        args = timms_args(tag)
        theirs = timm.data.resolve_data_config(vars(args), timm.models.get_pretrained_cfg(tag).to_dict())
        weights = of({"state_dict": BIAS, "args": args})
        ours = {key[5:]: value for key, value in weights.settings.items() if key.startswith("data.")}
        assert (tuple(ours["mean"]), tuple(ours["std"])) == (tuple(theirs["mean"]), tuple(theirs["std"])), tag
        is_same = (
            (3, *sides_of(ours["image_size"])) == theirs["input_size"]
            and (ours["eval_crop"], ours["eval_crop_mode"]) == (theirs["crop_pct"], theirs["crop_mode"])
            and ours["eval_interpolation"] == theirs["interpolation"]
        )
        is_beyond_us = theirs["crop_pct"] > 1 or theirs["crop_mode"] == "border"
        assert (is_same, bool(weights.notes)) == (not is_beyond_us, is_beyond_us), tag


@pytest.mark.parametrize(
    ("model", "given"),
    [
        ("hf-hub:timm/vit_small_patch16_224.dino", {}),
        ("vit_base_patch16_384.augreg_in21k_ft_in1k", {"crop_pct": 0.9}),
        ("resnet50.tv_in1k", {"input_size": [3, 64, 64], "mean": [0.3], "std": [0.1]}),
    ],
)
def test_the_pixels_are_those_of_timms_script(model, given):
    args, pixels = timms_args(model, **given), photo((300, 200))
    config = timm.data.resolve_data_config(vars(args), timm.models.get_pretrained_cfg(model.split("/")[-1]).to_dict())
    theirs = timm.data.create_transform(**config)(Image.fromarray(pixels))
    assert (view_for(of({"state_dict": BIAS, "args": args}).settings, pixels) - theirs).abs().max() < 1e-5


def test_the_patches_of_a_hybrid_or_a_margin_do_not_change_the_image_size():
    for arch, size in (("vit_tiny_r_s16_p8_224", 224), ("vit_so400m_patch14_siglip_384", 384)):
        assert of({"model": outline(arch, depth=1), "args": timms_args(arch)}).settings["data.image_size"] == size


def swins_config(size=224, crop=True, **swin):
    swin = {"PATCH_SIZE": 4, "EMBED_DIM": 96, "DEPTHS": [2, 2, 6, 2], "NUM_HEADS": [3, 6, 12, 24], **swin}
    data = {"IMG_SIZE": size, "INTERPOLATION": "bicubic"}
    return {"config": {"MODEL": {"TYPE": "swin", "SWIN": swin}, "DATA": data, "TEST": {"CROP": crop}}}


def stored(**args):
    return {"args": Namespace(model="vit_base_patch16_224", **args)}  # which timm normalises with 0.5


BEIT = {"imagenet_default_mean_and_std": False, "crop_pct": None}


@pytest.mark.parametrize(
    ("beside", "resized", "size", "cubic", "is_halves"),
    [
        (stored(input_size=224, eval_crop_ratio=1.0), 224, 224, True, False),
        (stored(input_size=384, inat_category="name"), 438, 384, True, False),
        (stored(input_size=224, blr=1e-3), 256, 224, True, False),
        (stored(input_size=448, blr=1e-3), 448, 448, True, False),
        (stored(input_size=384, **BEIT), 384, 384, True, True),
        (
            stored(input_size=224, **BEIT | {"crop_pct": 0.95, "imagenet_default_mean_and_std": True}),
            235,
            224,
            True,
            False,
        ),
        (stored(input_size=384, head_init_scale=1.0, **BEIT), (384, 384), 384, True, True),
        (stored(val_resize_size=232, val_crop_size=224, interpolation="bilinear"), 232, 224, False, False),
        ({"arch": "resnet50", "best_acc1": 76.0}, 256, 224, False, False),
        (swins_config(WINDOW_SIZE=7), 256, 224, True, False),
        (swins_config(384, crop=False, WINDOW_SIZE=12), (384, 384), 384, True, False),
    ],
    ids=[
        "deit",
        "old deit",
        "mae",
        "mae 448",
        "beit",
        "beit crop",
        "convnext",
        "torchvision",
        "example",
        "swin",
        "swin 384",
    ],
)
def test_each_script_has_its_own_names_and_defaults(beside, resized, size, cubic, is_halves):
    mode = transforms.InterpolationMode("bicubic" if cubic else "bilinear")
    norm = (0.5, 0.5) if is_halves else (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
    steps = [transforms.Resize(resized, mode), transforms.CenterCrop(size), transforms.ToTensor()]
    pixels, weights = photo((300, 200)), of({"model": BIAS, **beside})
    theirs = transforms.Compose([*steps, transforms.Normalize(*norm)])(Image.fromarray(pixels))
    assert (view_for(weights.settings, pixels) - theirs).abs().max() < 1e-5
    assert weights.class_order == "torchvision"


@pytest.mark.parametrize("args", [{}, {"gp": None}], ids=["unknown script", "old timm"])
def test_timms_defaults_are_only_a_guess_for_other_scripts(args):
    weights = of({"model": outline("vit_base_patch16_224"), **stored(**args)})
    said, guessed = planned(weights)[1].split("so guessed")
    assert "data.mean" not in said
    assert "data.mean [0.5, 0.5, 0.5]" in guessed
    assert "data.mean" not in planned(weights, "--data.mean=[0.485,0.456,0.406]")[1]


def test_bare_tensors_are_a_guess_until_the_user_names_their_model():
    weights = of(outline("deit_small_patch16_224"))
    notes = planned(weights)[1]
    assert notes.startswith('warning: not in the weights, so guessed: model.arch "deit_small_patch16_224"')
    assert "model.arch_kwargs.num_heads 6 (MoCo v3's ViT-S has 12)" in notes
    assert "from the weights" not in notes
    notes = planned(weights, "--model.arch=vit_small_patch16_224")[1]
    assert "num_heads" not in notes
    assert "data.mean [0.485, 0.456, 0.406] (timm's vit_small_patch16_224 has [0.5, 0.5, 0.5])" in notes
    assert planned(weights, "--model.arch=vit_small_patch16_224.augreg_in1k")[0]["data.mean"] == [0.5] * 3


@pytest.mark.parametrize("flags", [(), ("--model.arch=vit_tiny_patch16_224",)])
def test_the_arguments_of_a_model_without_a_known_name_are_used(flags):
    kwargs = {"act_layer": "silu", "num_heads": 6}
    weights = of({"model": outline(TINY), "args": timms_args("hf-hub:lab/model", model_kwargs=kwargs)})
    settings, notes = planned(weights, *flags)
    assert (settings["model.arch_kwargs"], "num_heads" in notes) == (kwargs, False)


@pytest.mark.parametrize("name", ["vit_tiny_patch16_224", "vit_tiny_patch16_224_in21k"])
def test_a_name_that_only_timm_has_keeps_timms_mean_as_the_guess(name):
    assert of({"arch": name, "state_dict": BIAS}).settings["data.mean"] == [0.5] * 3


@pytest.mark.parametrize("arch", ["levit_128s", "inception_next_atto", "poolformer_s12", "legacy_seresnet18"])
def test_timms_models_load_with_their_heads_whatever_those_are_called(arch):
    theirs = timm.create_model(arch, num_classes=3).eval()
    torch.save(theirs.state_dict(), "a.pth")
    weights = weights_of(ModelSettings(arch, init_from="a.pth"))
    assert gap(rebuilt(weights, {"model.arch": arch}), theirs, images(224)) == 0


def test_a_model_that_overrules_the_weights_is_named():
    weights = of({"model": BIAS, "args": timms_args("vit_base_patch32_clip_quickgelu_224")})
    notes = planned(weights, "--model.arch=vit_base_patch32_clip_224")[1]
    assert "but the weights were trained with vit_base_patch32_clip_quickgelu_224" in notes


@pytest.mark.parametrize(
    ("flags", "heads"),
    [((), 12), (("--model.arch=vit_small_patch16_224",), 12), (("--model.arch_kwargs.num_heads=6",), 6)],
)
def test_mocos_small_vit_has_twelve_heads(flags, heads):
    state = outline("vit_small_patch16_224", num_classes=0)
    both = below("module.base_encoder.", state) | below("module.momentum_encoder.", state)
    settings, notes = planned(of({"arch": "vit_small", "state_dict": both}), *flags)
    assert (settings["model.arch_kwargs"], "num_heads 12" in notes) == ({"num_heads": heads}, heads == 12)


@pytest.mark.parametrize(
    ("arch", "options"),
    [
        ("vit_small_patch8_224", {}),
        ("vit_large_patch16_224", {"global_pool": "avg"}),
        ("vit_huge_patch14_gap_224", {}),
        ("deit3_medium_patch16_224", {}),
        ("vit_base_patch14_reg4_dinov2", {}),
        (TINY, {"patch_size": 4, "img_size": 32}),
        ("swin_tiny_patch4_window7_224", {"img_size": 128, "num_heads": [4, 8, 16, 32]}),
    ],
)
def test_the_guessed_model_has_the_shapes_of_the_weights(arch, options):
    state = outline(arch, num_classes=0, **options)
    settings = planned(of(state))[0]
    kwargs = {"img_size": settings["data.image_size"], "num_classes": 0, **settings["model.arch_kwargs"]}
    shapes = [
        {name: each.shape for name, each in one.items()} for one in (state, outline(settings["model.arch"], **kwargs))
    ]
    assert shapes[0] == shapes[1]


def test_a_swins_size_and_window_are_not_taken_from_one_another():
    state = outline("swin_tiny_patch4_window7_224", img_size=448)
    assert "guessed: model.arch" in planned(of(state))[1]
    assert planned(of(state), "--data.image_size=384")[0]["model.arch_kwargs"] == {"window_size": 7}
    masks = {"layers.0.blocks.1.attn_mask": torch.empty(256, 49, 49, device="meta")}
    assert planned(of(state | masks))[0]["data.image_size"] == 448
    settings = of({"model": state, **swins_config(384, WINDOW_SIZE=7)}).settings
    assert (settings["data.image_size"], settings["model.arch_kwargs"]["window_size"]) == (384, 7)


def test_of_dinos_two_networks_the_teacher_is_taken_and_the_student_can_be(tiny):
    teacher = below("backbone.", tiny.state_dict()) | {"head.last_layer.weight_v": torch.ones(8, 4)}
    student = {f"module.{name}": 0.5 * tensor for name, tensor in teacher.items()}
    content = {"student": student, "teacher": teacher, "dino_loss": {"center": torch.zeros(1, 8)}}
    assert gap(backbone(of(content)), tiny, images()) == 0
    assert "model.init_from_part teacher (or student)" in planned(of(content))[1]
    assert backbone(of(content, "student")).cls_token.equal(0.5 * tiny.cls_token)
    with pytest.raises(InputError, match=r"has no pupil\. It has student, teacher"):
        of(content, "pupil")
    with pytest.raises(InputError, match=r"several sets of weights: a, b\. Name one in --model.init_from_part"):
        of({"a": student, "b": teacher})


def test_two_networks_in_one_state_dict_are_named_and_either_can_be_taken():
    one, other = trained(VIT), trained(VIT)
    other.head.bias.data += 1
    content, network = below("net.online.", one.state_dict()) | below("net.target.", other.state_dict()), trained(VIT)
    assert "model.init_from_part can take net.target" in load_weights(network, of(content), range(5))[0]
    assert gap(network, one, images()) == 0
    for part in ("net.target", "target"):
        load_weights(network, of(content, part), range(5))
        assert gap(network, other, images()) == 0


def test_maes_fine_tuning_averages_the_patches_under_a_new_norm(tiny):
    tuned = shaken(timm.create_model(TINY, img_size=32, num_classes=3, global_pool="avg"))
    weights = of({"model": tuned.state_dict(), "args": Namespace(model="vit_tiny_patch16", global_pool=True)})
    assert gap(rebuilt(weights), tuned, images()) == 0
    with pytest.raises(InputError, match="global_pool avg"):
        rebuilt(weights, {"model.arch": "vit_tiny_patch16_224", "data.image_size": 32})
    assert load_weights(tuned, of(tiny.state_dict()), None) == ["a new fc_norm in place of norm, for another pooling"]
    assert tuned.cls_token.equal(tiny.cls_token)


def test_maes_linear_probe_keeps_its_batch_norm(tiny):
    head = torch.nn.Sequential(torch.nn.BatchNorm1d(192, affine=False, eps=1e-6), torch.nn.Linear(192, 3))
    head(3 * torch.randn(9, 192) + 1)
    weights = of({"model": tiny.state_dict() | below("head.", head.state_dict())})
    assert gap(rebuilt(weights), torch.nn.Sequential(tiny, head).eval(), images()) < 1e-5


def test_torchvisions_vit_and_swin_give_its_logits():
    vit = shaken(torchvision.models.VisionTransformer(32, 16, 12, 3, 192, 768, num_classes=3))
    assert gap(rebuilt(of(below("module.", vit.state_dict()))), vit, images()) < 1e-4
    sizes = {"embed_dim": 8, "depths": [2, 2, 2, 1], "num_heads": [1, 2, 2, 4]}
    swin = shaken(torchvision.models.SwinTransformer([4, 4], **sizes, window_size=[7, 7], num_classes=3))
    settings = {"model.arch": "swin_tiny_patch4_window7_224", "model.arch_kwargs": sizes}
    assert gap(rebuilt(of(swin.state_dict()), settings), swin, images(224)) < 1e-4


SMALL = VIT[1] | {"patch_size": 8}


def as_dinov2(state):
    state["register_tokens"], state["mask_token"] = state.pop("reg_token"), torch.zeros(1, 16)
    return state | {"pos_embed": torch.cat([torch.ones(1, 1, 16), state["pos_embed"]], 1)}


def as_aimv2(state):
    def theirs(name):
        name = name.replace("patch_embed.", "preprocessor.patchifier.").replace("fc1_g", "fc1").replace("fc1_x", "fc3")
        name = name.replace("pos_embed", "preprocessor.pos_embed").replace("blocks.", "trunk.blocks.")
        return name.replace("norm1", "norm_1").replace("norm2", "norm_2")

    return {"trunk.post_trunk_norm.weight": state.pop("norm.weight")} | {theirs(name): state[name] for name in state}


@pytest.mark.parametrize(
    ("arch", "convert"), [("vit_small_patch14_reg4_dinov2", as_dinov2), ("aimv2_large_patch14_224", as_aimv2)]
)
def test_what_timms_filters_load_is_loaded(arch, convert):
    options = {"img_size": 32, "num_classes": 0, **SMALL}
    state = convert(dict(shaken(timm.create_model(arch, **options)).state_dict()))
    source = {"state_dict": dict(state), "num_classes": 0}
    theirs = timm.create_model(arch, True, pretrained_cfg_overlay=source, **options).eval()
    settings = {"model.arch": arch, "model.arch_kwargs": SMALL, "data.image_size": 32}
    assert gap(backbone(of(state), settings), theirs, images()) == 0


def test_googles_npz_is_read_by_timm_and_held_to_the_whole_model():
    block = {f"LayerNorm_{at}/{name}": (16,) for at in (0, 2) for name in ("scale", "bias")}
    for name in ("query", "key", "value", "out"):
        kernel, bias = ((2, 8, 16), (16,)) if name == "out" else ((16, 2, 8), (2, 8))
        block |= below(f"MultiHeadDotProductAttention_1/{name}/", {"kernel": kernel, "bias": bias})
    block |= below("MlpBlock_3/Dense_", {"0/kernel": (16, 64), "0/bias": (64,), "1/kernel": (64, 16), "1/bias": (16,)})
    shapes = {"embedding/kernel": (16, 16, 3, 16), "embedding/bias": (16,), "cls": (1, 1, 16)}
    shapes |= {"head/kernel": (16, 5), "head/bias": (5,), "Transformer/posembed_input/pos_embedding": (1, 5, 16)}
    shapes |= below("Transformer/encoder_norm/", {"scale": (16,), "bias": (16,)})
    shapes |= below("Transformer/encoderblock_0/", block) | below("Transformer/encoderblock_1/", block)
    random = np.random.default_rng(0)
    np.savez("a.npz", **{name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()})
    theirs, weights = trained(VIT), open_weights("a.npz")
    timm.models.load_checkpoint(theirs, "a.npz")
    settings = {"model.arch": VIT[0], "model.arch_kwargs": VIT[1], "data.image_size": 32}
    assert gap(rebuilt(weights, settings), theirs, images()) == 0
    for change, message in (({"depth": 1}, "no place for"), ({"depth": 3}, "lacks"), ({"init_values": 1.0}, "lacks")):
        with pytest.raises(InputError, match=message):
            rebuilt(weights, settings | {"model.arch_kwargs": VIT[1] | change})


def test_the_pooling_and_the_labels_of_an_older_timm_folder_are_read():
    network = trained((VIT[0], VIT[1] | {"global_pool": "avg"}))
    Path("model").mkdir()
    torch.save(network.state_dict(), "model/model.pth")
    config = {"architecture": VIT[0], "global_pool": "avg", "labels": [*"abcde"], "input_size": [3, 32, 32]}
    Path("model/config.json").write_text(json.dumps(config | {"model_args": VIT[1]}))
    weights = open_weights("model")
    assert (gap(rebuilt(weights), network, images()), weights.classes) == (0, [*"abcde"])
    assert "data.mean" in weights.guesses
