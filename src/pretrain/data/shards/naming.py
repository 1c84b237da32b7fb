"""Which shards a folder or a pattern means, with those that should be there and are not."""

import glob
import os
import re
from collections import defaultdict
from itertools import islice
from pathlib import Path

from braceexpand import braceexpand

from pretrain.data.shards.manifest import read_manifest
from pretrain.data.source import Split
from pretrain.errors import InputError, some_of
from pretrain.paths import glob_matches, natural_order
from pretrain.scratch import original_of

SHARD_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
_UP_TO_SPLIT = re.compile(r"(?:.*[^a-z])?(train|val|test)(?=(?:ing|id|idation)?[^a-z])", re.IGNORECASE)
_SPLIT_NAME = re.compile(r"(train(?:ing)?)|val(?:id(?:ation)?)?|test(?:ing)?", re.IGNORECASE)
_NUMBERED = re.compile(r"(.*?)(\d{1,7})((?:-of-(\d{1,7}))?\.(?:tgz|tar(?:\.gz|\.bz2|\.xz)?))")
_MOST_SHARDS = 1_000_000


def is_shard_name(name: str) -> bool:
    return name.lower().endswith(SHARD_ENDINGS)


def split_named(name: str) -> Split | None:
    match = _SPLIT_NAME.fullmatch(name)
    return None if not match else "train" if match[1] else "test"


def shards_in(folder: Path, names: list[str], split: Split) -> list[Path]:
    """`names` are the folder's shards. Its manifest may tell which of them are that split's."""
    starts = {match[1].lower(): match[0] for name in names if (match := _UP_TO_SPLIT.match(name))}
    listed = {split: entry.lengths for split, entry in read_manifest(folder).items() if entry.lengths.keys() & names}
    if len(listed) > 1:
        if len(fitting := [name for name in listed if split_named(name) == split]) == 1:
            others = {name for lengths in listed.values() for name in lengths} - listed[fitting[0]].keys()
            return _with_missing([folder / name for name in names if name not in others])
        starts = {split: min(lengths).removesuffix(".tar").rstrip("0123456789") for split, lengths in listed.items()}
    if len(starts) > 1:
        example = starts.get("train", min(starts.values()))
        raise InputError(f"{folder} holds shards of several splits. Name one, as in '{folder}/{example}*.tar'.")
    return _with_missing([folder / name for name in names])


def shards_matching(pattern: str, key: str) -> list[Path]:
    try:
        names = list(islice(braceexpand(pattern), _MOST_SHARDS + 1))
    except ValueError:
        raise InputError(f"{key}: the braces in {pattern} do not match. Write them as {{000..099}}.") from None
    if len(names) > _MOST_SHARDS:
        raise InputError(f"{key}: {pattern} names over {_MOST_SHARDS:,} shards. Correct the range.")
    shards: list[Path] = []
    for name in names:
        matches = [Path(match) for match in glob_matches(name)]
        if not matches and glob.has_magic(os.path.basename(name)):
            raise InputError(f"{key}: nothing matches {name}.")
        shards += _with_missing(matches) if matches and "*" in name and len(names) == 1 else matches or [Path(name)]
    if folders := [str(shard) for shard in shards if shard.is_dir()]:
        raise InputError(f"{key}: a pattern must match tar shards only, but matches {some_of(folders)}.")
    return shards


def _with_missing(shards: list[Path]) -> list[Path]:
    """Adds the names that the folder's manifest or a gap in the numbers calls for, and that no file has."""
    by_folder = defaultdict(set)
    for shard in shards:
        by_folder[shard.parent].add(shard.name)
    missing = []
    for folder, names in by_folder.items():
        listed = [entry.lengths for entry in read_manifest(folder).values() if entry.lengths.keys() & names]
        expected = {name for lengths in listed for name in lengths} or _whole_series(names)
        missing += [folder / name for name in expected - names if not original_of(folder / name).exists()]
    return sorted(shards + missing, key=lambda shard: natural_order(str(shard)))


def _whole_series(names: set[str]) -> set[str]:
    series = defaultdict(list)
    for match in filter(None, map(_NUMBERED.fullmatch, names)):
        series[match[1], match[3], int(match[4] or 0)].append(match[2])
    whole = set()
    for (start, end, stated), texts in series.items():
        numbers, digits = sorted(map(int, texts)), min(map(len, texts))
        first = min(numbers[0], 1) if stated else numbers[0]
        span = range(first, max(numbers[-1] + 1, first + stated - (first == 1)))
        if stated or len(span) <= 2 * len(numbers):  # sparser numbers are no series, but dates or synsets
            whole |= {f"{start}{number:0{digits}}{end}" for number in span[:_MOST_SHARDS]}
    return whole
