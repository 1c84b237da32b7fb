"""What the field's training scripts mean by what they store beside the weights. Each has its own names and defaults."""

import argparse
from dataclasses import dataclass, field, replace
from typing import Any

import timm
import torchvision

from pretrain.models.formats.shapes import SWINS
from pretrain.models.formats.timm_config import HALVES, IMAGENET, input_in, published_input
from pretrain.settings.model import ClassOrder

_INPUT_TYPES: dict[str, Any] = {
    **dict.fromkeys(("mean", "std"), list | tuple),
    **dict.fromkeys(("interpolation", "crop_mode"), str),
    "input_size": int | list | tuple,
    "img_size": int | list | tuple,
    "crop_pct": float | int,
}


@dataclass(frozen=True)
class Script:
    name: str | None
    """None if nothing tells which it was."""
    model: str | None = None
    """As timm calls it, with any tag."""
    model_args: dict[str, Any] = field(default_factory=dict)
    said: dict[str, Any] = field(default_factory=dict)
    """Of the input, in timm's words."""
    assumed: dict[str, Any] = field(default_factory=dict)
    """What the published script does where the file is silent. Whoever wrote the file may have changed that."""
    is_sure: bool = False
    """Whether that follows from the file, as it does from a tag of timm's."""
    class_order: ClassOrder | None = None
    small_vit_heads: int | None = None


def script_of(content: dict[str, Any]) -> Script:
    stored, config = content.get("args"), content.get("config")
    args = vars(stored) if isinstance(stored, argparse.Namespace) else stored if isinstance(stored, dict) else {}
    names = (str(name).rpartition("timm/")[2] for name in (args.get("model"), content.get("arch")))
    model = next(filter(timm.is_model, names), None)
    said = input_in({name: args[name] for name, kind in _INPUT_TYPES.items() if isinstance(args.get(name), kind)})
    model_args = {"global_pool": args.get("gp"), "in_chans": args.get("in_chans") or args.get("chans")}
    if isinstance(size := args.get("input_size"), list | tuple) and len(size) == 3:
        model_args["in_chans"] = size[0]
    model_args |= args["model_kwargs"] if isinstance(args.get("model_kwargs"), dict) else {}
    unknown = Script(None, model, model_args, said, published_input(str(model)))
    if "gp" in args or "model_kwargs" in args:
        return _of_timm(unknown, args)
    if isinstance(config, dict) and isinstance(config.get("MODEL"), dict) and "SWIN" in config["MODEL"]:
        return _of_swin(config)
    name, theirs, assumed = _of_others(content, args)
    if name is None:
        return replace(unknown, assumed={key: value for key, value in unknown.assumed.items() if key != "crop_mode"})
    if isinstance(args.get("global_pool"), bool):
        model_args["global_pool"] = "avg" if args["global_pool"] else None
    has_folders = args.get("data_set", "IMNET") in ("IMNET", "image_folder")
    heads = 12 if content.get("arch") == "vit_small" else None
    said |= {key: value for key, value in theirs.items() if value}
    order: ClassOrder | None = "torchvision" if has_folders else None
    return Script(name, model, model_args, said, IMAGENET | assumed, class_order=order, small_vit_heads=heads)


def _of_timm(script: Script, args: dict[str, Any]) -> Script:
    orders: dict[str, ClassOrder] = {"": "timm", "torch/folder": "torchvision", "torch/image_folder": "torchvision"}
    order = None if args.get("class_map") else orders.get(str(args.get("dataset") or ""))
    # model_kwargs came with timm 0.9, which also gave many models other default weights and inputs.
    return replace(script, name="timm's train.py", class_order=order, is_sure="model_kwargs" in args)


def _of_others(content: dict[str, Any], args: dict[str, Any]) -> tuple[str | None, dict[str, Any], dict[str, Any]]:
    """The script, what its arguments say under names of its own, and how it departs from ImageNet's usual input."""
    size = args["input_size"] if isinstance(args.get("input_size"), int) else 224
    if "imagenet_default_mean_and_std" in args:
        norm = {name: (IMAGENET if args["imagenet_default_mean_and_std"] else HALVES)[name] for name in HALVES}
        is_convnext, is_whole = "head_init_scale" in args, not 32 < size < 384
        if is_convnext and size >= 384:
            norm |= {"crop_pct": 1.0, "crop_mode": "squash"}
        return "ConvNeXt's script" if is_convnext else "BEiT's script", norm, {"crop_pct": 1.0 if is_whole else 0.875}
    if args.keys() & {"eval_crop_ratio", "inat_category"}:  # it does not resize CIFAR's images
        return "DeiT's script", {"crop_pct": args.get("eval_crop_ratio") if size > 32 else 1.0}, {}
    if "blr" in args or isinstance(args.get("global_pool"), bool):
        return "MAE's script", {}, {"crop_pct": 0.875 if size <= 224 else 1.0}
    if "teacher" in content:
        return "DINO's script", {}, {}
    if args.keys() & {"val_resize_size", "lr_step_size"}:
        crop, resized = args.get("val_crop_size"), args.get("val_resize_size")
        said = {"img_size": crop, "crop_pct": crop and resized and crop / resized}
        return "torchvision's script", said, {"interpolation": "bilinear"}
    if "arch" in content and not (args or "version" in content) and not _is_timms_alone(str(content["arch"])):
        return "PyTorch's ImageNet example or MoCo's script", {}, {"interpolation": "bilinear"}
    return None, {}, {}


def _is_timms_alone(name: str) -> bool:
    return timm.is_model(name) and name not in torchvision.models.list_models()


def _of_swin(config: dict[str, Any]) -> Script:
    kind, data = config["MODEL"].get("TYPE", "swin"), config["DATA"]
    said = {"img_size": data["IMG_SIZE"], "interpolation": data.get("INTERPOLATION", "bicubic")}
    if not config.get("TEST", {}).get("CROP", True) or data["IMG_SIZE"] <= 32:
        said |= {"crop_pct": 1.0, "crop_mode": "squash"}
    script = Script("Swin's script", None, {}, said, IMAGENET, class_order="torchvision")
    if kind not in ("swin", "swinv2"):
        return script
    swin = {name.lower(): value for name, value in config["MODEL"][kind.upper()].items()}
    size = SWINS.get((swin["embed_dim"], sum(swin["depths"])), "base")
    model = (
        f"swin_{size}_patch4_window7_224" if kind == "swin" else f"swinv2_{size.replace('large', 'base')}_window8_256"
    )
    usual = {"patch_size": 4, "mlp_ratio": 4, "qkv_bias": True, "pretrained_window_sizes": [0] * 4, "in_chans": 3}
    names = ("embed_dim", "depths", "num_heads", "window_size", *usual)
    if swin.get("qk_scale"):
        raise ValueError("timm's Swin has no QK_SCALE")
    model_args = {name: swin[name] for name in names if swin.get(name, usual.get(name)) != usual.get(name)}
    return replace(script, model=model, model_args=model_args)
