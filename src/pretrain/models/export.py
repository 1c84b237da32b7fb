"""Writes a checkpoint as a model's folder. A timm model is loaded back with timm, to prove that it is the same."""

import json
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import timm
import torch
from timm.models._hub import save_config_for_hf
from torch import nn

from pretrain.errors import InputError, some_of
from pretrain.models.build import LAYER_NORM_EPS, build_network
from pretrain.models.card import model_card
from pretrain.models.formats.checkpoint import Checkpoint
from pretrain.models.formats.class_names import descriptions_of
from pretrain.models.formats.model_folder import (
    BUILT_BY,
    CONFIG,
    EXPORT_FORMAT,
    EXPORT_RECORD,
    MULTI_LABEL_PROBLEM,
    WEIGHT_FILES,
)
from pretrain.models.formats.stored import StoredWeights, Tensors
from pretrain.models.weights.loading import load_weights
from pretrain.models.weights.outline import outline_of
from pretrain.runs.files import make_folder, share_file
from pretrain.runs.lease import Lease
from pretrain.runs.scores import COLLAPSE
from pretrain.settings.data import sides_of

WEIGHTS, CARD = WEIGHT_FILES[0], "README.md"
SAME_LOGITS = 1e-4
_FILES = (WEIGHTS, CARD, CONFIG)
_LEASE, _DRAFT = ".export-lease", ".export-draft-"
_MOST_RACES = 3
# The rest of timm's config describes the weights that it publishes for that model: their tag, licence and paper.
_OF_THE_ARCHITECTURE = ("architecture", "input_size", "fixed_input_size", "pool_size", "first_conv", "classifier")


class Exported(NamedTuple):
    origin: str
    how_to_load: str
    warnings: list[str]


def export_run(run_dir: str, folder: Path, step: str | int, ema: bool, overwrite: bool) -> Exported:
    """No class that the run names is imported."""
    checkpoint = Checkpoint.find(run_dir, "RUN_DIR", step)
    weights = _with_own_network(checkpoint.weights().averaged() if ema else checkpoint.weights())
    gap, warnings = export(weights, model_card(checkpoint, weights), folder, overwrite), []
    if module := weights.settings["model.class_path"]:
        own_forward = ", such as its own forward" * weights.own_code.forward
        warnings.append(f"this is the network alone, without what {module} adds to it{own_forward}.")
    if weights.own_extras:
        warnings.append(f"left out, since they are no part of the network: {some_of(weights.own_extras)}.")
    if collapse := checkpoint.record["scores"].get(COLLAPSE):
        warnings.append(collapse)
    if weights.own_code.central:
        warnings.append("the run had an evaluation view of its own, which the exported preprocessing does not follow.")
    if weights.settings.get("data.value_range"):
        warnings.append(f"timm's transforms are for 8-bit images. Use the transform in {folder / CARD}.")
    if gap is None:
        return Exported(weights.origin, f"{folder / CARD} has the lines that load it", warnings)
    if not gap <= SAME_LOGITS:
        warnings.append(
            f"in timm, the export gives slightly other outputs than in the run. See Use in {folder / CARD}."
        )
    call = f"timm.create_model({f'local-dir:{folder}'!r}, pretrained=True)"
    outputs = "logits" if weights.classes else "features"
    return Exported(weights.origin, f"{call} loads it; {outputs} differ by {gap:.2g}", warnings)


def _with_own_network(weights: StoredWeights) -> StoredWeights:
    """A checkpoint of release 0.1.0 does not say that its LightningModule replaced the network."""
    is_own = isinstance(weights.settings["model.arch"], dict)
    if weights.settings["model.class_path"] and not (is_own or weights.own_code.network):
        try:
            _timm_network(weights)
        except InputError:
            is_own = True
    if is_own and not weights.own_code.network:
        return replace(weights, own_code=weights.own_code._replace(network={"class_path": None}))
    return weights


def _timm_network(weights: StoredWeights) -> nn.Module:
    settings, classes = weights.settings, len(weights.classes or ())
    outline_of(weights, settings)
    arch, kwargs, qk_norm = (settings[f"model.{name}"] for name in ("arch", "arch_kwargs", "qk_norm"))
    channels = len(settings["data.mean"])
    network = build_network(arch, kwargs, classes, settings["data.image_size"], channels, qk_norm=qk_norm)
    load_weights(network, weights, range(classes))
    return network.eval()


def export(weights: StoredWeights, card: str, folder: Path, overwrite: bool = False) -> float | None:
    """For a timm model, returns the largest difference between the run's outputs and timm's from these files."""
    _refuse_to_replace(folder, overwrite)
    network = None if weights.own_code.network else _timm_network(weights)
    try:
        with _own_draft(folder) as (draft, lease):
            _write_tensors(
                weights.tensors if network is None else network.state_dict(), weights.origin, draft / WEIGHTS
            )
            (draft / CARD).write_text(card, "utf-8", "backslashreplace")
            config = _own_config(weights) if network is None else _timm_config(network, weights, draft / CONFIG)
            config |= {"problem_type": MULTI_LABEL_PROBLEM} if weights.is_multi_label else {}
            (draft / CONFIG).write_text(json.dumps(config, indent=2) + "\n")
            gap = None if network is None else _gap_to_timm(network, weights, draft)
            lease.check()
            _refuse_to_replace(folder, overwrite)  # another export may have come first
            _publish(draft, folder)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}. Choose another folder.") from None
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


def _write_tensors(tensors: Tensors, origin: str, path: Path) -> None:
    if broken := [name for name, tensor in tensors.items() if tensor.isnan().any()]:
        raise InputError(f"{origin} has NaN in {some_of(broken)}. Take an earlier checkpoint.")
    apart = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
    # Not save_file, which leaves the mode 0600 whatever the umask.
    path.write_bytes(safetensors.torch.save(apart, {"format": "pt"}))


def _timm_config(network: Any, weights: StoredWeights, scratch: Path) -> dict[str, Any]:
    """timm has recorded the arguments that built the network."""
    classes, ours = weights.classes or [], _record(weights)
    network.pretrained_cfg = {
        key: value for key, value in network.pretrained_cfg.items() if key in _OF_THE_ARCHITECTURE
    }
    if eps := weights.settings["model.arch_kwargs"].get(LAYER_NORM_EPS):
        ours[LAYER_NORM_EPS] = eps
    labels = {"label_names": classes, "label_descriptions": descriptions_of(classes)}
    save_config_for_hf(network, str(scratch), {**labels, EXPORT_RECORD: ours}, data_config=_preprocessing(weights))
    # transformers passes the class count itself, and fails on a second one. timm also finds it at the top.
    config = json.loads(scratch.read_bytes())
    config["model_args"].pop("num_classes", None)
    return config


def _own_config(weights: StoredWeights) -> dict[str, Any]:
    """Under timm's names, where it has some."""
    return {
        **weights.own_code._asdict(),
        "label_names": weights.classes,
        "pretrained_cfg": _preprocessing(weights),
        EXPORT_RECORD: _record(weights) | {"settings": {key: weights.settings[key] for key in BUILT_BY}},
    }


def _record(weights: StoredWeights) -> dict[str, Any]:
    record = {"format": 1, "train_fingerprint": weights.train_fingerprint}
    if value_range := weights.settings.get("data.value_range"):
        record |= {"format": EXPORT_FORMAT, "value_range": value_range}
    return record


def _preprocessing(weights: StoredWeights) -> dict[str, Any]:
    settings = weights.settings
    return {
        "input_size": _input_shape(weights),
        "mean": settings["data.mean"],
        "std": settings["data.std"],
        "crop_pct": settings["data.eval_crop"],
        "crop_mode": settings.get("data.eval_crop_mode", "center"),
        "interpolation": settings["data.eval_interpolation"],
    }


def _input_shape(weights: StoredWeights) -> tuple[int, int, int]:
    return len(weights.settings["data.mean"]), *sides_of(weights.settings["data.image_size"])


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
