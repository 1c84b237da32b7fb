"""The model card of an export: what the model is, how it was trained, how it did, and what went wrong."""

import json
import os
import re
import textwrap
from typing import Any

from pretrain import __version__
from pretrain.models.build import LAYER_NORM_EPS
from pretrain.models.checkpoint import Checkpoint
from pretrain.runs.folder import RunFolder
from pretrain.settings.keys import nested
from pretrain.settings.weight_names import HUB
from pretrain.settings.yaml_text import dump_yaml

_RECIPE = ("seed_everything", "ckpt_path", "model.", "data.", "trainer.max_", "trainer.precision", "trainer.gradient_")
_NO_CUT = ("lr_factor", 1.0)
_USAGE = """import timm
from PIL import Image

model = timm.create_model("local-dir:THIS_FOLDER", pretrained=True).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
logits = model(transform(Image.open("image.jpg").convert("{mode}"))[None])
print(model.pretrained_cfg["label_names"][logits.argmax()])"""


def model_card(checkpoint: Checkpoint, ema: bool) -> str:
    record = checkpoint.record
    settings, size = record["settings"], record["settings"]["data.image_size"]
    header = {"library_name": "timm", "pipeline_tag": "image-classification", "tags": ["image-classification", "timm"]}
    if str(settings["model.init_from"]).startswith(HUB):
        header["base_model"] = settings["model.init_from"].removeprefix(HUB).partition("@")[0]
    recipe = {key: _without_folders(value) for key, value in settings.items() if key.startswith(_RECIPE)}
    parts = [
        f"---\n{dump_yaml(header)}---",
        f"# {settings['model.arch']}",
        f"A classifier of {size} x {size} px images into {len(record['classes']):,} classes, which `config.json` "
        f"names. These are the {'averaged (EMA)' if ema else 'live'} weights at step {checkpoint.step:,} of "
        f"{record['total_steps']:,}, exported by pretrain {__version__}.",
        "## Use",
        _block(_USAGE.format(mode="L" if len(settings["data.mean"]) == 1 else "RGB"), "python"),
        'transformers loads it too: `AutoModelForImageClassification.from_pretrained("THIS_FOLDER")`.',
        *_epsilon_caveat(settings),
        "## Results",
        _results(record["scores"], checkpoint.step, "ema_" if ema else ""),
        "## Interventions",
        *_interventions(checkpoint),
        "## Recipe",
        _block(dump_yaml(nested(recipe)), "yaml"),
    ]
    return "\n\n".join(parts) + "\n"


def _epsilon_caveat(settings: dict[str, Any]) -> list[str]:
    if not (eps := settings["model.arch_kwargs"].get(LAYER_NORM_EPS)):
        return []
    return [
        f"It was trained with a LayerNorm epsilon of {eps:g}, which timm's config cannot hold. For exactly the same "
        f"logits, pass `norm_layer=functools.partial(torch.nn.LayerNorm, eps={eps:g})` to `create_model`."
    ]


def _results(scores: dict[str, Any], step: int, prefix: str) -> str:
    if f"{prefix}top1" not in scores:
        return "These weights were not validated."
    top1, top5, loss = (scores[prefix + name] for name in ("top1", "top5", "val_loss"))
    table = (
        "| Step | Top-1 | Top-5 | Loss | Validation images |\n|---|---|---|---|---|\n"
        f"| {scores['val_step']:,} | {top1:.2f}% | {top5:.2f}% | {loss:.4f} | {scores['val_samples']:,} |"
    )
    return table if scores["val_step"] == step else f"These weights were not validated. Earlier ones were:\n\n{table}"


def _interventions(checkpoint: Checkpoint) -> list[str]:
    """A checkpoint knows the remedies in force. Only its run folder knows the story."""
    record, run = checkpoint.record, RunFolder(checkpoint.path.parent.parent)
    parts = []
    if checkpoint.path.parent != run.checkpoints or not (result := run.read_result()):
        parts.append("The checkpoint was apart from its run folder, so the list of them is not known.")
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
