"""Public sets by name: found on this machine, or else downloaded once into the cache."""

import hashlib
import http.client
import os
import urllib.request
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pretrain.data.files.split_names import Split
from pretrain.data.files.tree import visible_entries
from pretrain.data.limits import MOST_DOWNLOAD_BYTES
from pretrain.errors import InputError
from pretrain.host.paths import cache_folders
from pretrain.runs.once import Product, obtain

_TORCHVISION_NAMES = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST", "cifar10": "CIFAR10", "cifar100": "CIFAR100"}
_SPLITS: dict[str, Split | None] = {"": None, "-train": "train", "-test": "test"}
PUBLIC_SETS = {name + ending: (name, split) for name in _TORCHVISION_NAMES for ending, split in _SPLITS.items()}
"""For each name: the set, and its split unless that follows from the setting."""

_INSTALLED = Path("/usr/share/datasets")  # by Debian's packages
_PATIENCE_SECONDS = 15


class Download(NamedTuple):
    file_name: str
    urls: list[str]
    md5: str


def public_folder(name: str) -> Path:
    """A folder with the files of the set. Copies that a user put there may be in any form that we read."""
    downloads = [cache / "datasets" / name / "download" for cache in cache_folders()]
    for folder in (*(each.parent for each in downloads), _INSTALLED / name):
        if folder.is_dir() and any(entry.name != "download" for entry in visible_entries(folder)):
            return folder
    files = _downloads(name)
    products = [
        Product([folder / file.file_name for folder in downloads], _if_there, partial(_fetch, name, file, files))
        for file in files
    ]
    return obtain(products, f"downloading {name}", workers=1)[0].parent


def _if_there(path: Path) -> Path | None:
    return path if path.is_file() else None


def _downloads(name: str) -> list[Download]:
    """torchvision keeps the addresses and checksums up to date."""
    import torchvision.datasets

    known = getattr(torchvision.datasets, _TORCHVISION_NAMES[name])
    if hasattr(known, "resources"):
        files = [Download(file, [mirror + file for mirror in known.mirrors], md5) for file, md5 in known.resources]
    else:
        files = [Download(known.filename, [known.url], known.tgz_md5)]
    if mirror := os.environ.get("PRETRAIN_MIRROR"):
        return [file._replace(urls=[f"{mirror.rstrip('/')}/{name}/{file.file_name}"]) for file in files]
    return files


def _fetch(name: str, file: Download, all_files: list[Download]) -> bytes:
    """torchvision's own download has no timeout, and would hang on a node whose network drops all packets."""
    for url in file.urls:
        print(f"downloading {url}", flush=True)
        try:
            with urllib.request.urlopen(url, timeout=_PATIENCE_SECONDS) as response:
                content = response.read(MOST_DOWNLOAD_BYTES)
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = str(getattr(error, "reason", error))
            continue
        if hashlib.md5(content, usedforsecurity=False).hexdigest() == file.md5:
            return content
        cause = f"{url} gave a file with another checksum"
    urls = "".join(f"\n  {each.urls[0]}" for each in all_files)
    folder = cache_folders()[0] / "datasets" / name
    raise InputError(
        f"cannot download {name} ({cause}). Download the following on a machine with internet access, and copy it to "
        f"{folder}:{urls}"
    )
