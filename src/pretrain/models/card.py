"""The model card of an export: what the model is, how it was trained, how it did, and what went wrong."""

import json
import os
import re
import textwrap
from collections.abc import Iterator
from typing import Any

from pretrain import __version__
from pretrain.errors import some_of
from pretrain.models.build import LAYER_NORM_EPS
from pretrain.models.formats.checkpoint import Checkpoint
from pretrain.models.formats.stored import StoredWeights
from pretrain.runs.folder import RunFolder
from pretrain.runs.scores import COLLAPSE, format_score, score_names, title_of
from pretrain.settings.data import sides_of
from pretrain.settings.keys import nested
from pretrain.settings.model import choice_name
from pretrain.settings.weight_names import HUB
from pretrain.settings.yaml_text import dump_yaml

_RECIPE = re.compile(r"seed_everything|ckpt_path|metrics|(model|objective|data)\.|trainer\.(max_|precision|gradient_)")
_NO_CUT = ("lr_factor", 1.0)
_ALL_LABELS = "print([name for name, probability in zip(labels, output[0].sigmoid()) if probability > 0.5])"
_CONFIG = """with open("THIS_FOLDER/config.json") as file:
    config = json.load(file)"""
_WITH_TIMM = """model = timm.create_model("local-dir:THIS_FOLDER", pretrained=True).eval()
labels = model.pretrained_cfg.get("label_names")"""
_WITH_A_CLASS = """{build}
model.eval().load_state_dict(safetensors.torch.load_file("THIS_FOLDER/model.safetensors"))
labels = config["label_names"]"""


_AT_DEPTH = """

def transform(pixels):
    # Takes the numbers as the file stores them, with the channels first or last. np.load gives those of a .npy.
    cfg, x = config["pretrained_cfg"], torch.tensor(np.array(pixels, np.float64, ndmin=3))
    channels, height, width = cfg["input_size"]
    x = x.permute(2, 0, 1) if x.shape[0] != channels == x.shape[2] else x
    low, high = torch.tensor(config["pretrain"]["value_range"], dtype=x.dtype).view(-1, 2, 1, 1).unbind(1)
    mean, std = (torch.tensor(cfg[name]).view(-1, 1, 1) for name in ("mean", "std"))
    x = torch.where(x.abs() < 1e30, (x - low) / (high - low), mean).float()  # missing values become the mean
    size = [int(side / cfg["crop_pct"]) for side in (height, width)]{covering}
    x = torch.nn.functional.interpolate(x[None], size, mode=cfg["interpolation"], antialias=True)[0]
    top, left = round((size[0] - height) / 2), round((size[1] - width) / 2)
    return (x[:, top : top + height, left : left + width] - mean) / std

"""
_COVERS_A_SQUARE = "\n    size = [size[0] * side // min(x.shape[1:]) for side in x.shape[1:]]"
_COVERS = "\n    size = [round(side / min(x.shape[1] / size[0], x.shape[2] / size[1])) for side in x.shape[1:]]"


def model_card(checkpoint: Checkpoint, weights: StoredWeights) -> str:
    record, settings, own = checkpoint.record, weights.settings, weights.own_code.network
    size = "{} x {}".format(*sides_of(settings["data.image_size"]))
    ema = bool(weights.checkpoint and weights.checkpoint.is_average)
    task = "image-classification" if weights.classes else "image-feature-extraction"
    library = "pytorch" if own else "timm"
    header = {"library_name": library, "pipeline_tag": task, "tags": [task, library]}
    if str(settings["model.init_from"]).startswith(HUB):
        header["base_model"] = settings["model.init_from"].removeprefix(HUB).partition("@")[0]
    in_effect = settings | (record.get("in_effect") or {})
    recipe = {key: _without_folders(value) for key, value in in_effect.items() if _RECIPE.match(key)}
    what = f"A backbone without a head, from {size} px images to features."
    if weights.classes:
        what = f"A classifier of {size} px images into {len(weights.classes):,} classes, as in `config.json`."
        what += " An image can have several of them." * weights.is_multi_label
    which = "averaged (EMA)" if ema else "teacher's" if weights.student else "live"
    parts = [
        f"---\n{dump_yaml(header)}---",
        f"# {choice_name(own or settings['model.arch']) or 'A network of its own'}",
        f"{what} These are the {which} weights at step {checkpoint.step:,} of "
        f"{record['total_steps']:,}, exported by pretrain {__version__}.",
        "## Use",
        *_usage(weights),
        *_epsilon_caveat(settings),
        "## Results",
        _results(record["scores"], checkpoint.step, ema),
        *([_block(record["scores"][COLLAPSE], "text")] if COLLAPSE in record["scores"] else []),
        "## Interventions",
        *_interventions(checkpoint),
        "## Recipe",
        _block(dump_yaml(nested(recipe)), "yaml"),
    ]
    return "\n\n".join(parts) + "\n"


def _usage(weights: StoredWeights) -> Iterator[str]:
    own, is_deep = weights.own_code.network, bool(weights.settings.get("data.value_range"))
    modules = [*["json"] * bool(own or is_deep), *["safetensors.torch"] * bool(own), "timm"]
    modules += ["torch"] * bool(own or is_deep) + ["numpy as np", "tifffile"] * is_deep
    lines = [
        f"import {', '.join(modules)}\n" + "from PIL import Image\n" * (not is_deep),
        *[_CONFIG] * bool(own or is_deep),
        _WITH_A_CLASS.format(build=_lines_that_build(own)) if own else _WITH_TIMM,
        *_lines_that_compute(weights.settings, bool(own)),
        (_ALL_LABELS if weights.is_multi_label else "print(labels[output.argmax()])")
        if weights.classes
        else "print(output.shape)",
    ]
    yield _block("\n".join(lines), "python")
    if own:
        yield "The network's code is not in this folder. Put its file where Python finds it."
    elif not is_deep:
        kind = "AutoModelForImageClassification" if weights.classes else "AutoModel"
        yield f'transformers loads it too: `{kind}.from_pretrained("THIS_FOLDER")`.'
    code = weights.own_code
    own_parts = ["its own forward"] * code.forward + ["its own evaluation view"] * code.central
    if left_out := own_parts + weights.own_extras:
        yield f"The run had more than this network, and its results count on that: {some_of(left_out)}."


def _lines_that_compute(settings: dict[str, Any], is_own: bool) -> list[str]:
    if settings.get("data.value_range"):
        height, width = (int(side / settings["data.eval_crop"]) for side in sides_of(settings["data.image_size"]))
        covering = _COVERS_A_SQUARE if height == width else _COVERS
        transform = _AT_DEPTH.format(covering=covering * (settings["data.eval_crop_mode"] != "squash"))
        return [transform, 'output = model(transform(tifffile.imread("image.tif"))[None])']
    config = 'config["pretrained_cfg"]' if is_own else "timm.data.resolve_model_data_config(model)"
    mode = "L" if len(settings["data.mean"]) == 1 else "RGB"
    return [
        f"transform = timm.data.create_transform(**{config})",
        f'output = model(transform(Image.open("image.jpg").convert("{mode}"))[None])',
    ]


def _lines_that_build(own: dict[str, Any]) -> str:
    """People will run these, so of the checkpoint's text they hold only a dotted name."""
    named = re.fullmatch(r"([\w.]+)\.(\w+)", str(own.get("class_path")))
    if not named or "init_args" not in own or "class_path" in json.dumps(own["init_args"], default=str):
        return "model = ...  # build it as the run did: see the recipe below"
    lines = f'from {named[1]} import {named[2]}\n\nmodel = {named[2]}(**config["network"]["init_args"])'
    without_head = '\nfor head in config["network"]["removed"]:\n    model.set_submodule(head, torch.nn.Identity())'
    return lines + without_head * bool(own.get("removed"))


def _epsilon_caveat(settings: dict[str, Any]) -> list[str]:
    if not (eps := settings["model.arch_kwargs"].get(LAYER_NORM_EPS)):
        return []
    return [
        f"It was trained with a LayerNorm epsilon of {eps:g}, which timm's config cannot hold. For exactly the same "
        f"logits, pass `norm_layer=functools.partial(torch.nn.LayerNorm, eps={eps:g})` to `create_model`."
    ]


def _results(scores: dict[str, Any], step: int, ema: bool) -> str:
    if not (names := [name for name in score_names(scores) if name.startswith("ema_") == ema]):
        return "These weights were not validated."
    cells = {title_of(name.removeprefix("ema_")): format_score(name, scores[name], scores) for name in names}
    counts = {"validation images": scores.get("val_samples"), "k-NN images": scores.get("val_knn_samples")}
    cells = {"step": f"{scores['val_step']:,}", **cells, **{name: f"{each:,}" for name, each in counts.items() if each}}
    table = "\n".join(f"| {' | '.join(row)} |" for row in (cells, ["---"] * len(cells), cells.values()))
    return table if scores["val_step"] == step else f"These weights were not validated. Earlier ones were:\n\n{table}"


def _interventions(checkpoint: Checkpoint) -> list[str]:
    """A checkpoint knows the remedies in force. Only its run folder knows the story."""
    record, run = checkpoint.record, RunFolder(checkpoint.path.parent.parent)
    parts = []
    if checkpoint.path.parent != run.checkpoints or not (result := run.read_result()):
        parts.append("The checkpoint was exported apart from its run folder, so any interventions are not known.")
    elif done := result.get("interventions"):
        lines = (f"step {each['step']:,}: {each['action']}: {each['message']}" for each in done)
        story = "\n".join(textwrap.fill(line, 116, subsequent_indent="  ") for line in lines)
        parts += ["What the run did about trouble, by itself:", _block(story, "text")]
    if remedies := {name: value for name, value in record["remedies"].items() if value and (name, value) != _NO_CUT}:
        parts += ["In force for these weights, beyond the recipe:", _block(json.dumps(remedies), "json")]
    if skipped := record["vitals"].get("skipped_steps"):
        parts.append(f"Steps skipped for gradients that were not finite: {skipped:,}.")
    return parts or ["None."]


def _without_folders(value: Any) -> Any:
    """A card gets published, and a path tells of its owner's machine."""
    if isinstance(value, dict):
        return {name: _without_folders(part) for name, part in value.items()}
    return os.path.join("...", *value.split(os.sep)[-2:]) if isinstance(value, str) and os.path.isabs(value) else value


def _block(text: str, language: str) -> str:
    """With a fence that nothing in the text can close."""
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall(r"`*", text)))
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
