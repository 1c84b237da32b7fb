"""Compressed shards cannot be read by offset, so `data shard` first unpacks them."""

import bz2
import gzip
import lzma
import re
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pretrain.cache import name_for
from pretrain.data.shards import BadShardsError, ShardSource
from pretrain.data.shards.manifest import read_manifest
from pretrain.data.shards.scan import compression_of
from pretrain.errors import InputError
from pretrain.runs.files import make_folder, remove_partials, safe_write

_OPENERS: dict[str | None, Callable[..., Any]] = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}


def unpacked(refusal: BadShardsError, scratch: Path) -> ShardSource:
    """Raises the refusal again unless compression is its only cause."""
    if not all(shard.exists() and compression_of(shard) in _OPENERS for shard in refusal.problems):
        raise refusal
    print(f"unpacking {len(refusal.problems):,} compressed shards into {scratch}", flush=True)
    try:
        source = ShardSource(
            [_plain_copy(each, scratch) if each in refusal.problems else each for each in refusal.shards]
        )
    except InputError:
        shutil.rmtree(scratch, ignore_errors=True)
        raise
    for entry in read_manifest(refusal.shards[0].parent).values():
        if entry.classes and _plain_name(refusal.shards[0]) in entry.lengths:
            source.classes, source.numbered = entry.classes, False
    return source


def _plain_name(shard: Path) -> str:
    return re.sub(r"\.(tgz|tar\.\w+)$", ".tar", shard.name)


def _plain_copy(shard: Path, scratch: Path) -> Path:
    stat = shard.stat()
    copy = scratch / name_for(shard.resolve(), stat.st_size, stat.st_mtime_ns) / _plain_name(shard)
    if not copy.exists():
        make_folder(copy.parent)
        remove_partials(copy.parent)
        with _OPENERS[compression_of(shard)](shard) as packed, safe_write(copy) as plain:
            try:
                shutil.copyfileobj(packed, plain, 1 << 20)
            except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
                if getattr(error, "errno", None):  # of the disk, not of the content
                    raise
                raise InputError(f"{shard} is damaged: {error}. Copy it again.") from None
    return copy
