"""What manifests say of a set of shards: their lengths, their classes and which label they are read with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pretrain.data.shards.fields import how_to_name
from pretrain.data.shards.index import ShardIndex
from pretrain.data.shards.manifest import SplitEntry, read_info, read_manifest
from pretrain.data.shards.naming import plain_name
from pretrain.data.split_names import split_named
from pretrain.errors import InputError, some_of


@dataclass
class Statement:
    label: str = ""
    classes: list[str] | None = None
    lengths: dict[Path, int] = field(default_factory=dict)
    """From `_info.json`. A shard of another length is refused."""
    other_lengths: dict[Path, int] = field(default_factory=dict)
    """From timm's other files, which release 0.1.0 did not hold shards to."""
    notes: list[str] = field(default_factory=list)

    def doubts_of(self, indexes: Sequence[ShardIndex]) -> Iterator[str]:
        found = {each.shard: (each.samples, each.samples + each.left_out) for each in indexes}
        if odd := [str(shard) for shard, length in self.other_lengths.items() if length not in found.get(shard, ())]:
            yield f"warning: the set's info file lists shards that are not read, or not of that length: {some_of(odd)}"


def statement_on(shards: list[Path], label: str | None) -> Statement:
    """A `label` overrules alt_label, also an empty one."""
    said, labels, class_lists = Statement(), set(), {}
    for folder in sorted({shard.parent for shard in shards}):
        names = {plain_name(shard.name) for shard in shards if shard.parent == folder}
        info, splits = read_info(folder)
        splits = {name: entry for name, entry in splits.items() if names & set(map(plain_name, entry.lengths))}
        listed = {plain_name(name) for entry in splits.values() for name in entry.lengths}
        if splits and (unlisted := sorted(names - listed)):
            said.notes.append(
                f"warning: read, though {info} does not list them and timm would not: {some_of(unlisted)}"
            )
        own = _label_of(info, splits, said.notes) if label is None else label
        labels.add(own)
        lengths = said.lengths if read_manifest(folder) else said.other_lengths
        for name, entry in splits.items():
            if entry.alt_label not in ("", own):
                continue
            lengths |= {folder / shard: length for shard, length in entry.lengths.items()}
            class_lists[tuple(entry.classes or ()) if own in ("", "cls") else ()] = folder / min(entry.lengths)
            if entry.left_out:
                said.notes.append(f"left out when the shards were packed: {some_of(entry.left_out)}")
            if entry.num_samples not in (None, sum(entry.lengths.values())):
                said.notes.append(f"{info}: the num_samples of {name} is not used. An epoch has every sample")
    if len(labels) > 1:
        raise _several_labels("the manifests of these shards", labels)
    if len(class_lists) > 1:
        raise InputError(f"{some_of(map(str, class_lists.values()))} were packed with different classes. Name one set.")
    said.label, said.classes = labels.pop(), list(next(iter(class_lists), ())) or None
    return said


def _label_of(info: Path | None, splits: dict[str, SplitEntry], notes: list[str]) -> str:
    """timm lists the same shards as train and, with an alt_label, as train_12k. It reads train unless told."""
    usual = {name: entry for name, entry in splits.items() if split_named(name)}
    usual = usual or {name: entry for name, entry in splits.items() if not entry.alt_label} or splits
    labels = {entry.alt_label for entry in usual.values()} or {""}
    if len(labels) > 1:
        raise _several_labels(f"the splits {some_of(usual)} of {info}", labels)
    if label := labels.pop():
        notes.append(f"the labels are each json's {label}, as the alt_label of {info} says")
    for name, entry in splits.items():
        if entry.alt_label != label:
            how = how_to_name("label", entry.alt_label or "cls")
            notes.append(
                f"{info} lists these shards as {some_of(usual)}, which we guess, and as {name}. For that, {how}"
            )
    return label


def _several_labels(whose: str, labels: set[str]) -> InputError:
    names = sorted(label or "cls" for label in labels)
    return InputError(
        f"by their alt_label, {whose} have different labels: {' and '.join(names)}. "
        f"To choose, {how_to_name('label', names[-1])}."
    )
