"""Which shards a folder or a pattern means, with those that should be there and are not."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from pretrain.data.files.braces import expand_braces
from pretrain.data.files.decode import is_image_name
from pretrain.data.files.outputs import is_output
from pretrain.data.files.split_names import Split, names_of, split_in
from pretrain.data.limits import MOST_SHARDS
from pretrain.data.shards.manifest import MANIFEST, plain_name, read_info, read_manifest
from pretrain.errors import InputError, some_of
from pretrain.host.paths import glob_matches, natural_order, original_of

SHARD_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
_NUMBERED = re.compile(r"(.*?)(\d{1,7})((?:-of-(\d{1,7}))?\.(?:tgz|tar(?:\.gz|\.bz2|\.xz)?))")


def is_shard_name(name: str) -> bool:
    return name.lower().endswith(SHARD_ENDINGS)


def pattern_of(name: str) -> str:
    """For the shards of the same series."""
    return re.sub(r"\d+(?=(-of-\d+)?\.t(ar|gz))", "*", name, count=1)


def shards_by_split(folder: Path, names: Iterable[str]) -> dict[str, list[str]]:
    """By the split's name in the manifest, or else in the files' names. Those of no known split are under ""."""
    info, entries = read_info(folder)
    listed = {plain_name(name): split for split, entry in entries.items() for name in entry.lengths}
    if info != Path(os.path.abspath(original_of(folder / MANIFEST))):  # another file only names what is nameless
        listed = {name: split for name, split in listed.items() if not split_in(name)}
    groups = defaultdict(list)
    for name in names:
        groups[listed.get(plain_name(name)) or split_in(name) or ""].append(name)
    return groups


def shards_in(folder: Path, names: list[str], split: Split | None) -> tuple[list[Path], list[str]]:
    """Those of the folder's shards that are the split's, and notes."""
    groups, notes = shards_by_split(folder, names), []
    fitting = names_of(split, groups) if split else []
    if len(groups) > 1 and len(fitting) != 1:
        example = pattern_of(groups[(fitting or sorted(groups))[-1]][0])
        raise InputError(f"{folder} holds shards of several splits. Name one, as in '{folder / example}'.")
    (chosen,) = fitting or groups
    if others := [name for group, own in groups.items() if group != chosen and not split_in(group) for name in own]:
        notes.append(f"{folder}: left out files that are not {chosen} shards: {some_of(others)}")
    if split and not fitting and split_in(chosen):
        notes.append(f"warning: {folder} has no {split} shards, so its {chosen} shards are taken")
    return _with_missing([folder / name for name in groups[chosen]]), notes


def shards_matching(pattern: str, key: str) -> list[Path]:
    try:
        names = expand_braces(pattern)
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
    shards: list[Path] = []
    for name in names:
        matches = [Path(match) for match in glob_matches(name) if is_shard_name(match) or not is_output(Path(match))]
        if not matches and glob.has_magic(os.path.basename(name)):
            raise InputError(f"{key}: nothing matches {name}.")
        shards += _with_missing(matches) if matches and "*" in name and len(names) == 1 else matches or [Path(name)]
    if others := [str(shard) for shard in shards if is_image_name(shard.name) or shard.is_dir()]:
        raise InputError(
            f"{key}: a pattern must match tar shards only, but matches {some_of(others)}. "
            "For images, name the folder that holds their class folders."
        )
    return shards


def _with_missing(shards: list[Path]) -> list[Path]:
    """Adds the names that the folder's manifest or a gap in the numbers calls for, and that no file has."""
    by_folder = defaultdict(set)
    for shard in shards:
        by_folder[shard.parent].add(shard.name)
    missing = []
    for folder, names in by_folder.items():
        plain = set(map(plain_name, names))
        ending = min(names).removeprefix(plain_name(min(names)).removesuffix(".tar"))
        listed = [set(map(plain_name, entry.lengths)) for entry in read_manifest(folder).values()]
        if own := [name for each in listed if each & plain for name in each]:
            expected = {name.removesuffix(".tar") + ending for name in own if name not in plain}
        else:
            expected = _whole_series(folder, names)
        missing += [folder / name for name in expected - names if not original_of(folder / name).exists()]
    return sorted(shards + missing, key=lambda shard: natural_order(str(shard)))


def _whole_series(folder: Path, names: set[str]) -> set[str]:
    series = defaultdict(list)
    for match in filter(None, map(_NUMBERED.fullmatch, names)):
        series[match[1], match[3], int(match[4] or 0)].append(match[2])
    whole: set[str] = set()
    for (start, end, stated), texts in series.items():
        numbers, digits = sorted(map(int, texts)), min(map(len, texts))
        first = min(numbers[0], 1) if stated else numbers[0]
        span = range(first, max(numbers[-1] + 1, first + stated))
        if stated or len(span) <= 2 * len(numbers):  # sparser numbers are no series, but dates or synsets
            if len(whole) + len(span) > MOST_SHARDS:
                raise InputError(
                    f"{folder / (start + texts[0] + end)} makes it a set of over {MOST_SHARDS:,} shards. "
                    "Correct its name, or pack the set into fewer shards."
                )
            whole |= {f"{start}{number:0{digits}}{end}" for number in span}
    return whole
