"""The indexes of a set's shards in one file, so that a rank opens one instead of thousands.

It holds each shard's summary after its length, and then the records of all.
"""

import io
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pretrain.cache import name_for
from pretrain.data.limits import MOST_LIST_BYTES
from pretrain.data.shards.fields import Fields
from pretrain.data.shards.index import ShardIndex, index_ending, index_folders, index_from, indexes_of
from pretrain.data.shards.scan import SAMPLE, USUAL
from pretrain.data.unfinished import remove_partials_of
from pretrain.runs.once import Product, obtain

_LENGTH_BYTES = 4


def set_index(shards: Sequence[Path], fields: Fields = USUAL) -> list[ShardIndex]:
    """Unless a shard has a problem, they all have the same `path`."""
    if len(shards) == 1:
        return indexes_of(shards, fields=fields)
    folders = {folder: folder.resolve() for folder in {shard.parent for shard in shards}}
    name = f"set-{name_for(*(f'{folders[shard.parent]}/{shard.name}' for shard in shards))}{index_ending(fields)}"
    indexes: list[ShardIndex] = []
    places = [folder / name for folder in index_folders(shards[0].parent)]
    product = Product(places, partial(_read, shards), partial(_join, indexes, places))
    if found := product.find():
        return found
    indexes += indexes_of(shards, fields=fields)
    return indexes if any(index.problem for index in indexes) else obtain([product], "joining the shards' indexes")[0]


def _read(shards: Sequence[Path], path: Path) -> list[ShardIndex] | None:
    indexes = []
    with path.open("rb", buffering=1 << 20) as file:
        for shard in shards:
            length = min(int.from_bytes(file.read(_LENGTH_BYTES)), 2 * MOST_LIST_BYTES)
            if not (index := index_from(shard, path, file.read(length))) or index.problem:
                return None
            indexes.append(index)
        at, size = file.tell(), os.fstat(file.fileno()).st_size
    for number, index in enumerate(indexes):
        indexes[number], at = index._replace(records_at=at), at + index.samples * SAMPLE.itemsize
    return indexes if at == size else None


def _join(indexes: Sequence[ShardIndex], places: Sequence[Path]) -> bytes:
    for place in places:
        remove_partials_of(place)
    content = io.BytesIO()  # unlike bytes.join, it never holds them twice
    for index in indexes:
        content.write(len(summary := index.summary()).to_bytes(_LENGTH_BYTES) + summary)
    for index in indexes:
        with index.path.open("rb", buffering=0) as file:
            content.write(index.records(file.fileno()).data)
    return content.getvalue()
