"""A model as the hub keeps it: a config.json of timm's or of transformers', beside the weights."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
from torch import Tensor

from pretrain.errors import InputError
from pretrain.models.build import LAYER_NORM_EPS, named_window, window_for
from pretrain.models.class_names import imagenet_synsets
from pretrain.models.stored import MISREADINGS, UNCROPPED, StoredWeights, channel_count, is_state_dict
from pretrain.models.tensor_files import read_tensor_file
from pretrain.models.transformers_vit import from_transformers

CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
EXPORT_RECORD = "pretrain"
"""The key in config.json of what our exports add to timm's."""
EXPORT_FORMAT = 1
_MOST_CONFIG_BYTES, _MOST_CLASSES = 64 << 20, 1_000_000

# The data decides the first four. The others would have timm load other weights.
_NOT_ARCHITECTURE = ("num_classes", "img_size", "in_chans", "drop_path_rate", "pretrained", "checkpoint_path")


def weights_in(folder: Path, origin: str, file: Path | None = None) -> StoredWeights:
    config = read_config(folder / CONFIG)
    require_supported(config, origin)
    file = file or next((folder / name for name in WEIGHT_FILES if (folder / name).exists()), None)
    if file is None:
        raise InputError(f"{origin} has a {CONFIG} but no {' or '.join(WEIGHT_FILES)}. Download that too.")
    tensors = read_tensor_file(file, verify=True)
    if not (is_state_dict(tensors) and all(isinstance(each, Tensor) for each in tensors.values())):
        raise InputError(f"{file} is not a plain state_dict. Give it a name of its own, and that as model.init_from.")
    weights = StoredWeights(origin, tensors)
    try:
        if "architecture" in config:
            return _from_timm(weights, config, folder)
        preprocessor = read_config(folder / PREPROCESSOR) if (folder / PREPROCESSOR).exists() else None
        return from_transformers(weights, config, preprocessor)
    except MISREADINGS as error:
        raise InputError(f"{folder / CONFIG} does not describe its weights ({error!r}). Download both again.") from None


def read_config(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            text = file.read(_MOST_CONFIG_BYTES + 1)
        if len(text) > _MOST_CONFIG_BYTES:
            raise ValueError(f"it is over {_MOST_CONFIG_BYTES >> 20} MB")
        config = json.loads(text)
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read {path}: {error}. Put a good copy in its place.") from None
    if not isinstance(config, dict):
        raise InputError(f"{path} is not a model's config. Put a good copy in its place.")
    return config


def require_supported(config: dict[str, Any], origin: str) -> None:
    version = ours.get("format") if isinstance(ours := config.get(EXPORT_RECORD), dict) else None
    if isinstance(version, int) and version > EXPORT_FORMAT:
        raise InputError(f"{origin} was exported by a newer pretrain (format {version}). Upgrade.")
    if "architecture" not in config and config.get("model_type") != "vit":
        kind = f"a {config['model_type']} of transformers" if "model_type" in config else "not an image model"
        raise InputError(
            f"{origin} is {kind}. Of transformers' models only ViT can be converted; "
            "for others take timm's edition, as in hf-hub:timm/resnet50.a1_in1k."
        )


def timm_settings(arch: str, model_args: dict[str, Any], pretrained_cfg: dict[str, Any]) -> dict[str, Any]:
    """What timm would make of these, under our keys. Where they are silent, its defaults for that model hold."""
    default = timm.models.get_pretrained_cfg(arch) or timm.models.PretrainedCfg()
    config = default.to_dict() | {name: value for name, value in pretrained_cfg.items() if value}
    size = model_args.get("img_size") or config["input_size"][-1]
    size = size[-1] if isinstance(size, list | tuple) else size
    kwargs = {name: value for name, value in model_args.items() if value is not None and name not in _NOT_ARCHITECTURE}
    # timm keeps a Swin's window at any size, and we do not. Only a window that we would not choose is spelt out.
    window = kwargs.pop("window_size", None) or named_window(arch)
    if window != (window_for(arch, kwargs, size) or named_window(arch)):
        kwargs["window_size"] = window
    channels = channel_count(model_args.get("in_chans") or config["input_size"][0])
    return {
        "model.arch": arch,
        "model.qk_norm": bool(kwargs.pop("qk_norm", False)),
        "model.arch_kwargs": kwargs,
        "data.image_size": size,
        "data.mean": _for_channels(config["mean"], channels),
        "data.std": _for_channels(config["std"], channels),
        "data.eval_crop": min(1.0, config["crop_pct"]),
        "data.eval_interpolation": "bilinear" if config["interpolation"] == "bilinear" else "bicubic",
    }


def _for_channels(values: list[float], channels: int) -> list[float]:
    return list(values) if len(values) == channels else [sum(values) / len(values)] * channels


def _from_timm(weights: StoredWeights, config: dict[str, Any], folder: Path) -> StoredWeights:
    arch, ours = config["architecture"].partition(".")[0], config.get(EXPORT_RECORD, {})
    if not timm.is_model(arch):
        raise InputError(f"{weights.origin} is a {arch}, which timm {timm.__version__} does not have. Upgrade timm.")
    pretrained_cfg = config.get("pretrained_cfg", config)  # it was flat before timm 0.9
    model_args = {**(config.get("model_args") or {}), LAYER_NORM_EPS: ours.get(LAYER_NORM_EPS)}
    count, names = config.get("num_classes"), config.get("label_names")
    if count and count > _MOST_CLASSES:
        raise ValueError(f"{count:,} classes")
    if isinstance(names, dict):
        names = [names.get(str(label), label) for label in range(count or len(names))]
    if names and count and len(names) != count:
        raise ValueError(f"{len(names):,} label_names for {count:,} classes")
    # timm's own models name no classes and mean ImageNet's. Anyone else's 1,000 classes may be a formula's.
    is_timms_own = "models--timm--" in str(folder) or folder.name == f"{arch}.{pretrained_cfg.get('tag')}"
    if not names and count and is_timms_own:
        names = imagenet_synsets(count)
    return replace(
        weights,
        settings=timm_settings(arch, model_args, pretrained_cfg),
        classes=list(map(str, names)) if names else None,
        train_fingerprint=ours.get("train_fingerprint"),
        notes=(UNCROPPED,) if pretrained_cfg.get("crop_mode") in ("squash", "border") else (),
    )
