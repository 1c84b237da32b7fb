"""Finds a model of the Hugging Face hub in the cache. If it is not there, one process downloads it for all."""

import os
import shlex
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import huggingface_hub as hub
from huggingface_hub import constants, errors

from pretrain.errors import InputError, RunError
from pretrain.host.paths import cache_folders
from pretrain.models.formats.model_folder import (
    CONFIG,
    PREPROCESSOR,
    WEIGHT_FILES,
    read_config,
    require_supported,
    shards_in,
)
from pretrain.runs.files import safe_write
from pretrain.runs.once import Product, obtain
from pretrain.settings.weight_names import HUB

_RECEIPT = b"2"
"""Release 0.1.0 wrote the model's name, also when the hub had failed to say whether it has a preprocessor."""
_PAUSES_SECONDS = (1, 4, 15)
_CUT_SHORT = ("ReadTimeout", "ReadError", "RemoteProtocolError")
"""Errors of a connection that was made. By name, since the client's HTTP library changes."""


class HubBusyError(RunError):
    """The hub can be reached, and fails in a way that may pass. A campaign knows it by its words."""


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
        raise InputError(f"{name} is not a valid model name. Write it as in {HUB}timm/resnet18.a1_in1k.") from None
    caches = [Path(constants.HF_HUB_CACHE), *(folder / "hub" for folder in cache_folders())]
    receipt = f".pretrain/{str(model).removeprefix(HUB).replace('/', '--')}"
    download = Product(
        places=[cache / receipt for cache in caches],
        read=lambda place: _cached(model, place.parent.parent, is_complete=place.exists()),
        make=lambda: _download(model, next(filter(_is_writable, caches))),
    )
    folder = obtain([download], f"waiting for the download of {name}", workers=1)[0]
    cache = folder.parents[2]
    if not _has_preprocessing(folder) and (cache / receipt).read_bytes() == str(model).encode():
        # Without a network, the plan says that the preprocessing is a guess.
        with suppress(RunError, OSError), safe_write(cache / receipt) as file:
            file.write(_download(model._replace(revision=folder.name), cache))
    return folder


def _cached(model: _Model, cache: Path, is_complete: bool) -> Path | None:
    """Another program may have fetched only some files, and a model need not have a preprocessor."""
    config = hub.try_to_load_from_cache(model.repo, CONFIG, cache, model.revision)
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    file = next((folder / name for name in WEIGHT_FILES if (folder / name).exists()), None)
    has_weights = file and all((folder / name).exists() for name in shards_in(file))
    return folder if has_weights and (is_complete or _has_preprocessing(folder)) else None


def _has_preprocessing(folder: Path) -> bool:
    return (folder / PREPROCESSOR).exists() or "architecture" in read_config(folder / CONFIG)


def _is_writable(folder: Path) -> bool:
    return os.access(next(filter(os.path.exists, (folder, *folder.parents))), os.W_OK)


def _download(model: _Model, cache: Path) -> bytes:
    """The client waits as long as a 429 asks. But it gives up at once on a 5xx for a file's content."""
    _require_network(model, cache)
    print(f"downloading {model} to {cache}", flush=True)
    pauses = list(_PAUSES_SECONDS)
    while True:
        try:
            _fetch_files(model, cache)
            return _RECEIPT
        except RunError:
            raise
        except Exception as error:  # the client's errors share no base
            failure = _failure(error, model, cache)
            if not (pauses and isinstance(failure, HubBusyError)):
                raise failure from None
            print(f"the hub failed ({_cause(error)}); trying again in {pauses[0]} s", flush=True)
        time.sleep(pauses.pop(0))


def _require_network(model: _Model, cache: Path) -> None:
    """One try: without a network, a download would keep retrying for half a minute or more."""
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(model.repo, CONFIG, revision=model.revision))
    except Exception as error:
        if not (_status(error) or type(error).__name__ in _CUT_SHORT):
            raise _cannot_download(error, model, cache) from None
        if not isinstance(failure := _failure(error, model, cache), HubBusyError):
            raise failure from None


def _fetch_files(model: _Model, cache: Path) -> None:
    def fetch(file: str) -> Path:
        return Path(hub.hf_hub_download(model.repo, file, revision=model.revision, cache_dir=cache))

    def fetch_if_there(file: str) -> Path | None:
        try:
            return fetch(file)
        except errors.EntryNotFoundError as error:  # also for a file that it could not ask about
            if _status(error) not in (403, 404):  # a mirror may answer for a missing file as for a forbidden one
                raise
        return None

    config = read_config(fetch(CONFIG))
    require_supported(config, str(model))
    if "architecture" not in config:
        fetch_if_there(PREPROCESSOR)
    if not (file := next(filter(None, map(fetch_if_there, WEIGHT_FILES)), None)):
        raise InputError(f"cannot get a {' or '.join(WEIGHT_FILES[:2])} of {model}. {_by_hand(model, everything=True)}")
    for shard in shards_in(file):
        fetch(shard)


def _failure(error: Exception, model: _Model, cache: Path) -> RunError:
    """Of a hub that can be reached."""
    status = _status(error)
    if status in (401, 403, 404):
        return InputError(
            f"the Hugging Face hub has no {model}, or denies you access (HTTP {status}). Check the name; a private "
            "or gated model needs HF_TOKEN."
        )
    if isinstance(error, OSError) and error.errno:
        return RunError(f"cannot keep {model} in {cache}: {error.strerror}. Make room, or set HF_HOME.")
    if (status and status < 500 and status not in (408, 429)) or isinstance(error.__cause__, errors.FileMetadataError):
        return _cannot_download(error, model, cache)
    return HubBusyError(
        f"cannot download {model} now: the hub is busy or failing ({_cause(error)}). Try again later; with HF_TOKEN "
        "set it allows more requests."
    )


def _cannot_download(error: Exception, model: _Model, cache: Path) -> InputError:
    return InputError(f"{model} is not in {cache}, and cannot be downloaded: {_cause(error)}. {_by_hand(model)}")


def _status(error: Exception) -> int | None:
    responses = (getattr(each, "response", None) for each in (error, error.__cause__))
    return next((each.status_code for each in responses if each is not None), None)


def _cause(error: Exception) -> str:
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set"
    if status := _status(error):
        return f"HTTP {status}"
    first = (error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else None) or error
    return str(first).partition("\n")[0].rstrip(".") or type(first).__name__


def _by_hand(model: _Model, everything: bool = False) -> str:
    folder = model.repo.rpartition("/")[2]
    command = ["hf", "download", model.repo, *(["--revision", model.revision] if model.revision else [])]
    patterns = () if everything else ("*.json", "model*.safetensors", "pytorch_model*.bin")
    command += [*(word for pattern in patterns for word in ("--include", pattern)), "--local-dir", folder]
    return f"With internet access, run\n  {shlex.join(command)}\nand give the folder {folder} as model.init_from."
