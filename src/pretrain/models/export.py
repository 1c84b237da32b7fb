"""Writes a checkpoint as a model's folder that timm loads, and proves that it is the same model."""

import json
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch
from timm.models._hub import save_config_for_hf
from torch import nn

from pretrain.errors import InputError
from pretrain.models.build import LAYER_NORM_EPS, build_network
from pretrain.models.class_names import descriptions_of
from pretrain.models.model_folder import CONFIG, EXPORT_FORMAT, EXPORT_RECORD, WEIGHT_FILES
from pretrain.models.outline import outline_of
from pretrain.models.stored import StoredWeights
from pretrain.models.weights import load_weights
from pretrain.runs.files import make_folder, share_file
from pretrain.runs.lease import Lease

WEIGHTS, CARD = WEIGHT_FILES[0], "README.md"
SAME_LOGITS = 1e-4
_FILES = (WEIGHTS, CARD, CONFIG)
_LEASE, _DRAFT = ".export-lease", ".export-draft-"
_MOST_RACES = 3
# The rest of timm's config describes the weights that it publishes for that model: their tag, licence and paper.
_OF_THE_ARCHITECTURE = ("architecture", "input_size", "fixed_input_size", "pool_size", "first_conv", "classifier")


def network_of(weights: StoredWeights) -> nn.Module:
    settings, classes = weights.settings, len(weights.classes or ())
    outline_of(weights, settings)
    arch, kwargs, qk_norm = (settings[f"model.{name}"] for name in ("arch", "arch_kwargs", "qk_norm"))
    channels = len(settings["data.mean"])
    network = build_network(arch, kwargs, classes, settings["data.image_size"], channels, qk_norm=qk_norm)
    load_weights(network, weights, range(classes))
    return network.eval()


def export(weights: StoredWeights, card: str, folder: Path, overwrite: bool = False) -> float:
    """Returns the largest difference between the logits of the run's model and those of timm's, from these files."""
    _refuse_to_replace(folder, overwrite)
    network = network_of(weights)
    try:
        with _own_draft(folder) as (draft, lease):
            tensors = {name: tensor.contiguous().clone() for name, tensor in network.state_dict().items()}
            # Not save_file, which leaves the mode 0600 whatever the umask.
            (draft / WEIGHTS).write_bytes(safetensors.torch.save(tensors, {"format": "pt"}))
            (draft / CARD).write_text(card, "utf-8", "backslashreplace")
            _write_config(network, weights, draft / CONFIG)
            gap = _gap_to_timm(network, weights, draft)
            lease.check()
            _refuse_to_replace(folder, overwrite)  # another export may have come first
            _publish(draft, folder)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}. Get access, or choose another.") from None
    return gap


def _refuse_to_replace(folder: Path, overwrite: bool) -> None:
    if not overwrite and (taken := [name for name in _FILES if os.path.lexists(folder / name)]):
        raise InputError(f"{folder} already has {', '.join(taken)}. Choose another folder, or add --overwrite.")


@contextmanager
def _own_draft(folder: Path) -> Iterator[tuple[Path, Lease]]:
    """One export at a time holds a folder's lease, so any draft that it finds there is a killed one's."""
    lease = _lease_of(folder)
    own = [path for path in lease.folder.iterdir() if path.name.isdecimal()]
    try:
        for path in folder.iterdir():
            if _is_draft(path):
                _remove_draft(path)
        make_folder(draft := folder / f"{_DRAFT}{secrets.token_hex(4)}")
        try:
            yield draft, lease
        finally:
            _remove_draft(draft)
    finally:
        lease.release()
        with suppress(OSError):  # the next export may be there already
            for path in own:
                path.unlink()
            lease.folder.rmdir()


def _lease_of(folder: Path) -> Lease:
    races = 0
    while True:
        try:
            return Lease(folder / _LEASE)
        except InputError:
            print(f"waiting for another export to {folder}", flush=True)
        except FileNotFoundError:  # another has just ended, and taken the lease's folder along
            if (races := races + 1) > _MOST_RACES:
                raise


def _is_draft(path: Path) -> bool:
    """Release 0.1.0 had tempfile make them, with its mode and eight letters."""
    with suppress(OSError):
        is_old = re.fullmatch(r"\.export-[a-z0-9_]{8}", path.name) and path.stat().st_mode & 0o777 == 0o700
        is_named = is_old or re.fullmatch(rf"{_DRAFT}[0-9a-f]{{8}}", path.name)
        return bool(is_named) and not path.is_symlink() and set(os.listdir(path)) <= set(_FILES)
    return False


def _remove_draft(draft: Path) -> None:
    with suppress(OSError):  # a colleague's
        for name in _FILES:
            (draft / name).unlink(missing_ok=True)
        draft.rmdir()


def _write_config(network: Any, weights: StoredWeights, path: Path) -> None:
    """timm has recorded the arguments that built the network."""
    settings, classes = weights.settings, weights.classes or []
    network.pretrained_cfg = {
        key: value for key, value in network.pretrained_cfg.items() if key in _OF_THE_ARCHITECTURE
    }
    ours = {"format": EXPORT_FORMAT, "train_fingerprint": weights.train_fingerprint}
    if eps := settings["model.arch_kwargs"].get(LAYER_NORM_EPS):
        ours[LAYER_NORM_EPS] = eps
    labels = {"label_names": classes, "label_descriptions": descriptions_of(classes)}
    preprocessing = {
        "input_size": _input_shape(weights),
        "mean": settings["data.mean"],
        "std": settings["data.std"],
        "crop_pct": settings["data.eval_crop"],
        "crop_mode": settings.get("data.eval_crop_mode", "center"),
        "interpolation": settings["data.eval_interpolation"],
    }
    save_config_for_hf(network, str(path), {**labels, EXPORT_RECORD: ours}, data_config=preprocessing)
    # transformers passes the class count itself, and fails on a second one. timm also finds it at the top.
    config = json.loads(path.read_bytes())
    config["model_args"].pop("num_classes", None)
    path.write_text(json.dumps(config, indent=2) + "\n")


def _input_shape(weights: StoredWeights) -> tuple[int, int, int]:
    size = weights.settings["data.image_size"]
    return len(weights.settings["data.mean"]), size, size


def _gap_to_timm(network: nn.Module, weights: StoredWeights, folder: Path) -> float:
    images = torch.randn(2, *_input_shape(weights), generator=torch.Generator().manual_seed(0))
    theirs = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    with torch.inference_mode():
        return (theirs(images) - network(images)).abs().max().item()


def _publish(draft: Path, folder: Path) -> None:
    """The config goes first and comes last, so that a kill never leaves one beside another model's weights."""
    (folder / CONFIG).unlink(missing_ok=True)
    for name in _FILES:
        with (draft / name).open("rb") as file:
            os.fsync(file.fileno())
        os.replace(draft / name, folder / name)
        share_file(folder / name)
