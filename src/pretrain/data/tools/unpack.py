"""Compressed shards cannot be read by offset, so `data shard` first unpacks them."""

import shutil
from pathlib import Path

from pretrain.cache import name_for
from pretrain.data.contents import DECOMPRESSORS, chunks_of, compression_of
from pretrain.data.shards import BadShardsError, ShardSource
from pretrain.data.shards.manifest import MANIFEST, read_manifest
from pretrain.data.shards.naming import plain_name
from pretrain.errors import InputError
from pretrain.runs.files import make_folder, remove_partials, safe_write


def unpacked(refusal: BadShardsError, scratch: Path) -> ShardSource:
    """Raises the refusal again unless compression is its only cause."""
    if not all(shard.is_file() and compression_of(shard) in DECOMPRESSORS for shard in refusal.problems):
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
        if entry.classes and plain_name(refusal.shards[0].name) in map(plain_name, entry.lengths):
            if len(source.classes) > len(entry.classes):
                raise InputError(f"the shards have labels past the class list in {MANIFEST}. Correct or remove it.")
            source.classes, source.numbered = entry.classes, False
    return source


def _plain_copy(shard: Path, scratch: Path) -> Path:
    stat = shard.stat()
    copy = scratch / name_for(shard.resolve(), stat.st_size, stat.st_mtime_ns) / plain_name(shard.name)
    if not copy.exists():
        make_folder(copy.parent)
        remove_partials(copy.parent)
        with safe_write(copy) as plain:
            plain.writelines(chunks_of(shard))
    return copy
