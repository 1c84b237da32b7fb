"""A model as the hub keeps it: a config.json of timm's, of transformers' or of ours, beside the weights."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
from torch import Tensor

from pretrain.errors import InputError, some_of
from pretrain.models.build import LAYER_NORM_EPS
from pretrain.models.formats.class_names import imagenet_synsets
from pretrain.models.formats.stored import MISREADINGS, OwnCode, StoredWeights, Tensors, is_state_dict
from pretrain.models.formats.tensor_files import read_tensor_file
from pretrain.models.formats.timm_config import input_in, published_input, with_input, with_model
from pretrain.models.formats.transformers_vit import MODEL_TYPES, from_transformers
from pretrain.settings.schema import ARCHITECTURE

CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"
_WHOLE = ("model.safetensors", "pytorch_model.bin")
WEIGHT_FILES = (*_WHOLE, *(f"{name}.index.json" for name in _WHOLE))
WEIGHT_ENDINGS = (".safetensors", ".ckpt", ".pth", ".pth.tar", ".pt", ".bin", ".npz")
EXPORT_RECORD = "pretrain"
"""The key in config.json of what our exports add to timm's."""
EXPORT_FORMAT = 2
"""Only an export with a value_range has it, since a release that knows only 1 would pass over that."""
MULTI_LABEL_PROBLEM = "multi_label_classification"
"""As `problem_type`, it makes transformers take the sigmoid too."""
BUILT_BY = (*ARCHITECTURE, "model.class_path", "model.init_args")
"""The settings that the export of a user's own network keeps."""
_MOST_CONFIG_BYTES, _MOST_CLASSES = 64 << 20, 1_000_000


def weights_in(folder: Path, origin: str, file: Path | None = None) -> StoredWeights:
    config = read_config(folder / CONFIG)
    require_supported(config, origin)
    file = file or _weight_file(folder, origin)
    tensors: Tensors = {}
    for path in [folder / name for name in shards_in(file)] or [file]:
        content = read_tensor_file(path, verify=True)
        if not (is_state_dict(content) and all(isinstance(each, Tensor) for each in content.values())):
            fix = "If it is a training checkpoint, rename it to model.pth and give that file as model.init_from."
            raise InputError(f"{path} is not a plain state_dict. {fix}")
        tensors |= content
    weights = StoredWeights(origin, tensors, is_multi_label=config.get("problem_type") == MULTI_LABEL_PROBLEM)
    try:
        if value_range := config.get(EXPORT_RECORD, {}).get("value_range"):
            weights = replace(weights, settings={"data.value_range": value_range})
        if "architecture" in config:
            return _from_timm(weights, config, folder)
        if EXPORT_RECORD in config:
            return _of_own_network(weights, config)
        preprocessor = read_config(folder / PREPROCESSOR) if (folder / PREPROCESSOR).exists() else None
        return from_transformers(weights, config, preprocessor)
    except MISREADINGS as error:
        raise InputError(f"{folder / CONFIG} does not describe its weights ({error!r}). Download both again.") from None


def _weight_file(folder: Path, origin: str) -> Path:
    names = [name for name in WEIGHT_FILES if (folder / name).exists()][:1] or _weight_files(folder)
    if len(names) != 1:
        fix = choice_of_files(folder) or "Download that too."
        raise InputError(f"{origin} has a {CONFIG} but no {WEIGHT_FILES[0]}. {fix}")
    return folder / names[0]


def _weight_files(folder: Path) -> list[str]:
    return sorted(name for name in os.listdir(folder) if name.endswith(WEIGHT_ENDINGS))


def choice_of_files(folder: Path) -> str:
    """A fix for a message. Empty if the folder has no weights."""
    return f"Name one of its files: {some_of(names)}." if (names := _weight_files(folder)) else ""


def shards_in(file: Path) -> list[str]:
    """The files that an index of sharded weights names. Empty for any other file."""
    if not file.name.endswith(".index.json"):
        return []
    places = read_config(file).get("weight_map")
    names = list(places.values()) if isinstance(places, dict) else []
    if not (names and all(isinstance(name, str) and re.fullmatch(r"\w[\w.-]*", name) for name in names)):
        raise InputError(f"{file} does not list files of its own folder. Put a good copy in its place.")
    return sorted(set(names))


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


def describes_a_model(config: Path) -> bool:
    """A training script may keep its own settings under that name."""
    return config.exists() and bool(read_config(config).keys() & {"architecture", "model_type", EXPORT_RECORD})


def require_supported(config: dict[str, Any], origin: str) -> None:
    version = ours.get("format") if isinstance(ours := config.get(EXPORT_RECORD), dict) else None
    if isinstance(version, int) and version > EXPORT_FORMAT:
        raise InputError(f"{origin} was exported by a newer pretrain (format {version}). Upgrade pretrain.")
    if "architecture" not in config and version is None and config.get("model_type") not in MODEL_TYPES:
        kind = f"a {config['model_type']} of transformers" if "model_type" in config else "not an image model"
        raise InputError(
            f"{origin} is {kind}. Of transformers' models only ViT and DINOv2 are converted; "
            "for others take timm's edition, as in hf-hub:timm/resnet50.a1_in1k."
        )


def _of_own_network(weights: StoredWeights, config: dict[str, Any]) -> StoredWeights:
    """An export of a network that timm cannot build."""
    ours, inputs = config[EXPORT_RECORD], config["pretrained_cfg"]
    weights = replace(weights, settings=weights.settings | {key: ours["settings"][key] for key in BUILT_BY})
    return replace(
        with_input(weights, input_in(inputs), {}, inputs["input_size"][0]),
        classes=list(map(str, config["label_names"])),
        train_fingerprint=ours["train_fingerprint"],
        own_code=OwnCode.stored_in(config),
    )


def _from_timm(weights: StoredWeights, config: dict[str, Any], folder: Path) -> StoredWeights:
    arch, ours = config["architecture"].partition(".")[0], config.get(EXPORT_RECORD, {})
    if not timm.is_model(arch):
        raise InputError(f"{weights.origin} is a {arch}, which timm {timm.__version__} does not have. Upgrade timm.")
    pretrained_cfg = config.get("pretrained_cfg", config)  # it was flat before timm 0.9
    model_args = {**(config.get("model_args") or {}), LAYER_NORM_EPS: ours.get(LAYER_NORM_EPS)}
    count, names = config.get("num_classes"), config.get("label_names") or pretrained_cfg.get("label_names")
    names = names or config.get("labels")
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
    said = input_in(pretrained_cfg) | input_in({"img_size": model_args.get("img_size")})
    published = published_input(config["architecture"]) or published_input(arch)
    channels = model_args.get("in_chans") or (pretrained_cfg.get("input_size") or [3])[0]
    if {"cls_token", "fc_norm.weight"} <= weights.tensors.keys() and arch.startswith(("vit_", "deit")):
        model_args.setdefault("global_pool", config.get("global_pool"))  # timm stores it, but does not read it back
    weights = with_model(with_input(weights, {"crop_mode": "center"} | said, published, channels), arch, model_args)
    classes = list(map(str, names or ())) if names or (ours and count == 0) else None
    return replace(weights, classes=classes, train_fingerprint=ours.get("train_fingerprint"))
