"""Reads every image of a source, and says what is there and what is wrong."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from pretrain.data.classes import training_classes
from pretrain.data.depth import at_depth, doubts_about, fullest, is_deep, valid_values
from pretrain.data.files.flaws import flaw_warnings
from pretrain.data.files.tree import BrokenLinksError
from pretrain.data.opening import open_for
from pretrain.data.parallel import Advance, in_parallel, stretches
from pretrain.data.shards import BadShardsError, ShardSource
from pretrain.data.source import Source
from pretrain.data.sources.folders import FolderSource
from pretrain.data.sources.formula import DrawnSource
from pretrain.data.splits import describe_source, mixing_notes
from pretrain.errors import InputError, UnreadableImageError, counted, some_of

Line = tuple[str, str]
BAD, WARNING = "bad", "warning"
_LISTED_CLASSES = 20
_DRAWN_IMAGES = 1000


@dataclass
class _Findings:
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    kinds: dict[tuple[int, str], list[int]] = field(default_factory=dict)
    """By the number of channels and their type: how many images have them, and the first of these."""
    low: float = np.inf
    high: float = -np.inf
    unreadable: list[str] = field(default_factory=list)
    flawed: list[tuple[str, int]] = field(default_factory=list)


def check(
    name: str,
    open_it: Callable[[], Source],
    workers: int,
    for_training: bool,
    classifies: bool = True,
    has_range: bool = False,
) -> Iterator[Line]:
    """Lines with the topic BAD are faults. Bad shards and links do not keep the others from being checked."""
    source = None
    while source is None:
        try:
            source = open_it()
        except BadShardsError as error:
            yield from ((BAD, problem) for problem in error.problems.values())
            if not (rest := [shard for shard in error.shards if shard not in error.problems]):
                return
            open_it = partial(open_for, None if classifies else False, partial(ShardSource, rest, *error.fields))
        except BrokenLinksError as error:
            yield from ((BAD, f"{link}: the link leads nowhere") for link in error.links)
            if (source := error.rest) is None:
                return
    yield "source", describe_source(name, source)
    if source.classes:
        yield "classes", _class_counts(source)
    yield from (("note", note) for note in notes_on(name, source, for_training, classifies))
    yield from (("left out", name) for name in (source.other_files if isinstance(source, FolderSource) else ()))
    # A formula has no bad files, and may have millions of images.
    indices = range(0, len(source), max(1, len(source) // _DRAWN_IMAGES) if isinstance(source, DrawnSource) else 1)
    tasks = [indices[part.start : part.stop] for part in stretches(len(indices))]
    parts = in_parallel(partial(_read, source, has_range), tasks, "checking", len(indices), workers)
    sizes: Counter[tuple[int, int]] = Counter()
    for part in parts:
        sizes.update(part.sizes)
    if sizes:
        yield "sizes", _sizes(sizes)
        yield from _pixels(source, parts)
    flawed = (each for part in parts for each in part.flawed)
    yield from ((WARNING, each) for each in flaw_warnings(source, flawed, f"the {len(indices):,} images"))
    yield from ((BAD, each) for part in parts for each in part.unreadable)


def notes_on(name: str, source: Source, for_training: bool, classifies: bool) -> Iterator[str]:
    yield from source.notes
    if for_training:
        yield from mixing_notes(name, source)
    if for_training and classifies:
        try:
            training_classes(source, None)
        except InputError as error:
            yield f"training on it would be refused: {error}"


def _read(source: Source, has_range: bool, indices: range, advance: Advance) -> _Findings:
    found = _Findings()
    for index in indices:
        try:
            if has_range:
                pixels = (picture := at_depth(source, index)).whole()
                flaws = doubts_about(picture, pixels)
            else:
                pixels, flaws = fullest(source, index)
        except UnreadableImageError as error:
            found.unreadable.append(str(error))
        else:
            found.sizes[pixels.shape[1], pixels.shape[0]] += 1
            found.kinds.setdefault((np.atleast_3d(pixels).shape[2], pixels.dtype.name), [0, index])[0] += 1
            found.flawed += [(flaw, index) for flaw in flaws]
            if is_deep(pixels) and (values := valid_values(pixels)).size:
                found.low, found.high = min(found.low, float(values.min())), max(found.high, float(values.max()))
        advance(1)
    return found


def _pixels(source: Source, parts: list[_Findings]) -> Iterator[Line]:
    counts, examples = Counter[tuple[int, str]](), {}
    for part in reversed(parts):
        for kind, (count, examples[kind[0]]) in part.kinds.items():
            counts[kind] += count
    grey = sum(count for (channels, _), count in counts.items() if channels == 1)
    yield "read", f"{counts.total():,} images, of which {grey:,} are grey"
    low, high = min(part.low for part in parts), max(part.high for part in parts)
    if low <= high:
        kinds = [f"{count:,} with {counted(each, 'channel')} of {kind}" for (each, kind), count in counts.most_common()]
        yield "pixels", f"{some_of(kinds)}; values from {low:g} to {high:g}"
        if len(examples) > 1 and examples.keys() != {1, 3}:
            found = some_of(f"{channels} in {source.name_of(index)}" for channels, index in sorted(examples.items()))
            yield (
                WARNING,
                f"the images differ in their number of channels: {found}. data.value_range needs them all alike",
            )


def _class_counts(source: Source) -> str:
    if isinstance(source, DrawnSource):
        return f"{len(source.instances):,} images each: {some_of(source.classes)}"
    counts = source.class_counts()
    labels = range(len(counts)) if len(counts) <= _LISTED_CLASSES else np.argsort(counts, kind="stable").tolist()
    named = [f"{source.classes[label]} ({counts[label]:,})" for label in labels]
    if len(named) <= _LISTED_CLASSES:
        return ", ".join(named)
    return f"median {np.median(counts):,.0f} images; fewest: {', '.join(named[:3])}; most: {', '.join(named[:-4:-1])}"


def _sizes(sizes: Counter[tuple[int, int]]) -> str:
    by_area = sorted(sizes, key=lambda size: size[0] * size[1])
    middle = np.cumsum([sizes[size] for size in by_area]).searchsorted(sizes.total() / 2)
    smallest, median, largest = ("{} x {} px".format(*by_area[at]) for at in (0, middle, -1))
    return f"all {median}" if len(sizes) == 1 else f"median {median}, from {smallest} to {largest}"
