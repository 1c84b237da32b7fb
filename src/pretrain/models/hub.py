"""Finds a model of the Hugging Face hub in the cache. If it is not there, one process downloads it for all."""

import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import huggingface_hub as hub
from huggingface_hub import constants, errors

from pretrain.cache import cache_folders
from pretrain.errors import InputError
from pretrain.models.model_folder import CONFIG, PREPROCESSOR, WEIGHT_FILES, read_config, require_supported
from pretrain.runs.once import Product, obtain
from pretrain.settings.weight_names import HUB


class _Model(NamedTuple):
    repo: str
    revision: str | None

    def __str__(self) -> str:
        return HUB + "@".join(filter(None, self))


def hub_folder(name: str) -> Path:
    """For hf-hub:OWNER/MODEL[@REVISION]. A cached model is taken as it is, with no word to the network."""
    repo, _, revision = name.removeprefix(HUB).partition("@")
    model = _Model(repo, revision or None)
    try:
        hub.utils.validate_repo_id(repo)
    except errors.HFValidationError:
        raise InputError(f"{name} is no model's name. Write it as in {HUB}timm/resnet18.a1_in1k.") from None
    caches = [Path(constants.HF_HUB_CACHE), *(folder / "hub" for folder in cache_folders())]
    receipt = f".pretrain/{str(model).removeprefix(HUB).replace('/', '--')}"
    download = Product(
        places=[cache / receipt for cache in caches],
        read=lambda place: _cached(model, place.parent.parent, is_complete=place.exists()),
        make=lambda: _download(model, next(filter(_is_writable, caches))),
    )
    return obtain([download], f"waiting for the download of {name}", workers=1)[0]


def _cached(model: _Model, cache: Path, is_complete: bool) -> Path | None:
    """Another program may have fetched only some files, and a model need not have a preprocessor."""
    config = hub.try_to_load_from_cache(model.repo, CONFIG, cache, model.revision)
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    has_preprocessing = is_complete or (folder / PREPROCESSOR).exists() or "architecture" in read_config(Path(config))
    return folder if has_preprocessing and any((folder / name).exists() for name in WEIGHT_FILES) else None


def _is_writable(folder: Path) -> bool:
    return os.access(next(filter(os.path.exists, (folder, *folder.parents))), os.W_OK)


def _download(model: _Model, cache: Path) -> bytes:
    def fetch(file: str) -> Path | None:
        # A mirror may answer for a missing file as for a forbidden one.
        with suppress(errors.EntryNotFoundError):
            return Path(hub.hf_hub_download(model.repo, file, revision=model.revision, cache_dir=cache))
        return None

    try:
        # One try first: without a network, a download would keep retrying for half a minute or more.
        hub.get_hf_file_metadata(hub.hf_hub_url(model.repo, CONFIG, revision=model.revision))
        print(f"downloading {model} to {cache}", flush=True)
        config = read_config(Path(hub.hf_hub_download(model.repo, CONFIG, revision=model.revision, cache_dir=cache)))
        require_supported(config, str(model))
        if "architecture" not in config:
            fetch(PREPROCESSOR)
        if not any(map(fetch, WEIGHT_FILES)):
            raise InputError(f"cannot get a {' or '.join(WEIGHT_FILES)} of {model}. {_by_hand(model)}")
    except InputError:
        raise
    except Exception as error:  # the client's errors share no base, and change with its HTTP library
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            raise InputError(
                f"the hub has no {model}, or not for you (HTTP {status}). Check the name; a private or gated model "
                "needs HF_TOKEN."
            ) from None
        cause = "HF_HUB_OFFLINE is set" if isinstance(error, errors.OfflineModeIsEnabled) else str(error)
        cause = cause.partition("\n")[0].rstrip(".") or type(error).__name__
        raise InputError(f"{model} is not in {cache}, and cannot be downloaded: {cause}. {_by_hand(model)}") from None
    return str(model).encode()


def _by_hand(model: _Model) -> str:
    folder = model.repo.rpartition("/")[2]
    command = ["hf", "download", model.repo, *(["--revision", model.revision] if model.revision else [])]
    command += ["--include", "*.json", "--include", WEIGHT_FILES[0], "--local-dir", folder]
    return f"Where there is a network, run\n  {shlex.join(command)}\nand give the folder {folder} as model.init_from."
