"""Chooses which of a run's sets a node holds decoded, and gives the node's ranks one cache of them."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

from pretrain.augment.views import Views
from pretrain.data.cache import ENTRY_BYTES, ImageCache, PixelStore
from pretrain.data.depth import at_depth
from pretrain.data.files.jpeg_windows import library
from pretrain.data.order import shuffled
from pretrain.data.source import Source, checksum
from pretrain.errors import RunError
from pretrain.host.collectives import from_all
from pretrain.host.memory import SharedFile, memory_now
from pretrain.recovery.remedies import Remedies
from pretrain.training.run import Run

_GB = 2**30
_ASKED_FOR_BYTES = 8 * _GB
"""The most that a job asks its scheduler for on account of auto. Any more could keep it waiting."""
_LACKED = "since the run has run out of memory before"
_USED_UP = "since speed.cache_gb is used up"
_SAMPLE_IMAGES, _SAMPLE_BYTES = 32, 64 << 20


class ImageSet(NamedTuple):
    key: str
    source: Source
    decoded_bytes: float
    """Of the images that one node meets, by estimate."""
    held_bytes: float


@dataclass(frozen=True)
class Caching:
    sets: list[ImageSet]
    """Those that a node would else decode more than once."""
    room_bytes: float
    spare_bytes: float
    why_not: str
    """Ends the sentence that says that a set is not held."""
    skips: bool

    @classmethod
    def of(cls, run: Run, views: Views, remedies: Remedies, needed_bytes: float) -> "Caching":
        """`needed_bytes` is what the run takes of a node without it."""
        asked, data = run.settings.speed.cache_gb, run.settings.data
        room, why_not = _room(run, needed_bytes)
        # On a GPU, a limit on the micro-batch may come of the GPU's own memory.
        has_lacked = remedies.worker_limit or (remedies.micro_batch_limit and not run.job.layout.gpus)
        if asked == 0:
            why_not = "since speed.cache_gb is 0"
        elif has_lacked:
            room, why_not = 0, _LACKED
        sets, left = [], room
        for key, source, images in _read_repeatedly(run):
            size = images * _bytes_per_image(source, data.channels if data.value_range else None)
            # A part of a large set would push its files, which are much smaller, out of the page cache.
            held = size * (size <= left) if asked == "auto" else min(size, left)
            sets.append(ImageSet(key, source, size, held))
            left -= held
        augment, takes_one_crop = views.augment, type(views) is Views
        skips = takes_one_crop and augment.crop_area is not None and augment.repeats == 1 and not data.value_range
        return cls(sets, room, needed_bytes / 2, why_not, skips)

    @property
    def total_bytes(self) -> float:
        return sum(each.held_bytes + ENTRY_BYTES * len(each.source) for each in self.sets)

    def __str__(self) -> str:
        parts = []
        for key, _, size, held in self.sets:
            if held >= size:
                parts.append(f"{key} is held decoded on each node, about {_amount(size)}")
            elif held:
                parts.append(f"{key} is partly held decoded on each node, {_amount(held)} of about {_amount(size)}")
            else:
                parts.append(
                    f"{key} would take about {_amount(size)} decoded, and is not held in memory {self.why_not}"
                )
            if key == "data.train" and held < size and self.skips:
                skipping = f"from a JPEG's second use on, {library()} decodes only the crop"
                parts.append(skipping if library() else "JPEGs are decoded whole, since Pillow has no libjpeg-turbo 3")
        return "; ".join(parts)

    def start(self, run: Run) -> None:
        """Call it on all ranks, before their workers start."""
        if not self.sets or run.folder is None:  # a trial of tune is too short to fill it
            return
        ranks = run.job.rank.local_size
        offered = from_all(run.job.shared_file)
        file = next((each for each in offered if each and _opened(each) is not None), None) or _own_file()
        if file and (descriptor := _opened(file)) is not None:
            store = PixelStore(descriptor, self.spare_bytes)
            try:
                self._give_out(store)
            except OSError as error:  # as under ulimit -f
                print(f"warning: decoded images cannot be held in memory: {error.strerror}")
        # Ranks in containers that hide them from each other have a file each, and so a part of the room.
        share = min(1, from_all(file).count(file) / ranks)
        for each in self.sets:
            if each.source.node_cache:
                each.source.node_cache.store.room_bytes = share * self.room_bytes

    def _give_out(self, store: PixelStore) -> None:
        # After a lack of memory the key is another, which frees what the supervisor has kept.
        key = checksum(self.why_not == _LACKED, [(each.key, each.source.fingerprint()) for each in self.sets])
        for each, start in zip(self.sets, store.begin(key, [each.source for each in self.sets]), strict=True):
            skips = self.skips and each.key == "data.train" and each.held_bytes < each.decoded_bytes
            each.source.node_cache = ImageCache(store, start, each.held_bytes > 0, skips and library() is not None)


_opened, _own_file = cache(SharedFile.opened), cache(SharedFile.new)


def _room(run: Run, needed_bytes: float) -> tuple[float, str]:
    asked = run.settings.speed.cache_gb
    if run.job.layout.planned:
        room = _ASKED_FOR_BYTES if asked == "auto" else asked * _GB
        return room, "unless the nodes have that to spare" if asked == "auto" else _USED_UP
    memory, file = memory_now(), run.job.shared_file and _opened(run.job.shared_file)
    unused = memory.available + (512 * os.fstat(file).st_blocks if file else 0) - needed_bytes
    # Of memory that is not the job's own, auto leaves half to others.
    is_shared = asked == "auto" and memory.limit > memory.available + needed_bytes
    room = max(0, min(memory.limit - needed_bytes, unused / 2 if is_shared else unused))
    if asked != "auto" and asked * _GB <= room:
        return asked * _GB, _USED_UP
    return room, f"since the node can spare only {_amount(room)}"


def _read_repeatedly(run: Run) -> list[tuple[str, Source, int]]:
    """With how many of its images a node meets. A rank is dealt the same ones in each validation."""
    data, steps, nodes = run.settings.data, run.steps, run.job.layout.nodes
    reads = steps.total * data.global_batch_size / data.augment.in_effect().repeats / nodes
    sets = [("data.train", run.train, len(run.train))] * (reads > len(run.train))
    scored = {
        "data.val": run.val,
        **({"probe.train": run.probe.train, "probe.val": run.probe.val} if run.probe else {}),
    }
    if steps.validate_every and steps.validate_every < steps.total:
        sets += [(key, split.source, math.ceil(split.samples / nodes)) for key, split in scored.items() if split]
    return [(key, source, images) for key, source, images in sets if source.decodes_files]


@lru_cache(maxsize=4)
def _bytes_per_image(source: Source, deep_channels: int | None) -> float:
    sizes: list[int] = []
    for index in shuffled(len(source), 0, _SAMPLE_IMAGES).tolist():
        with suppress(RunError, OSError):  # the loader says what is wrong
            picture = at_depth(source, index, deep_channels) if deep_channels else source.picture(index)
            sizes.append(picture.whole().nbytes)
        if sum(sizes) > _SAMPLE_BYTES:
            break
    return sum(sizes) / len(sizes) if sizes else 1


def _amount(size: float) -> str:
    return f"{size / _GB:,.1f} GB" if size >= _GB else f"{math.ceil(size / 2**20):,} MB"
