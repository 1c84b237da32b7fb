"""What a run keeps of its data, so that a later start notices other images and can say what has changed."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from pretrain.data.balance import imbalance_warnings
from pretrain.data.inventory import Inventory, differences, inventory_of, rewritten
from pretrain.data.source import Source
from pretrain.data.sources.formula import DrawnSource
from pretrain.data.survey import survey
from pretrain.errors import printable, refuse_newer, some_of
from pretrain.recovery.history import Recipe
from pretrain.runs.folder import RunFolder, RunWriter
from pretrain.training.run import Run

INVENTORY = "data-inventory.json"
INVENTORY_FORMAT = 1


def surveyed(run: Run) -> Run:
    """With the checksums of some images, and warnings about those. Only the first rank, which writes, needs them."""
    found = {"data.train": survey(run.train, "data.train", data=run.settings.data)}
    if run.val:
        found["data.val"] = survey(run.val.source, "data.val", run.val.samples, run.settings.data)
    checksums = {key: each.checksums for key, each in found.items() if each.checksums}
    warnings = [*run.warnings, *(line for each in found.values() for line in each.warnings)]
    if run.head_classes and not isinstance(run.train, DrawnSource):
        warnings += imbalance_warnings(run.train, run.settings.data.balance, run.recipe.monitor)
    return replace(run, recipe=replace(run.recipe, image_checksums=checksums), warnings=warnings)


class DataRecord:
    def __init__(self, run: Run) -> None:
        self.run = run
        sources = {"data.train": run.train, **({"data.val": run.val.source} if run.val else {})}
        self._sources = {key: source for key, source in sources.items() if not isinstance(source, DrawnSource)}

    def changes_since(self, old: Recipe) -> list[str]:
        """The details of what `changes_between` finds, and what it cannot know."""
        return [printable(f"{key}: {line}") for key, each in self._sources.items() for line in self._of(key, each, old)]

    def save(self, writer: RunWriter) -> None:
        if self._now:
            text = json.dumps({"format": INVENTORY_FORMAT, "splits": self._now})
            with suppress(OSError):  # it only explains, so a full disk need not stop the run here
                writer.write_text(writer.path / INVENTORY, text)

    def _of(self, key: str, source: Source, old: Recipe) -> Iterator[str]:
        new, is_listed = self.run.recipe, key in self._then and key in self._now
        if old.fingerprint_of(key) != new.fingerprint_of(key):
            if is_listed:
                yield from differences(self._then[key], self._now[key])
            elif key in self._now:
                yield f"it now has {self._now[key]['images']:,} images in {len(source.classes):,} classes"
            return
        if others := old.other_images(new, key):
            names = some_of(map(source.name_of, others[:2]))
            yield f"{len(others)} of {len(new.image_checksums[key])} sampled images have changed, such as {names}"
        if is_listed and (files := rewritten(self._then[key], self._now[key])):
            yield files
        if key not in old.image_checksums and old.settings[key] != new.settings[key]:
            yield "it has the same names and labels, but the run has no record by which to compare the images"

    @cached_property
    def _now(self) -> dict[str, Inventory]:
        """A share that is held out has the files of data.train."""
        return {key: inventory_of(source) for key, source in self._sources.items() if self.run.recipe.settings[key]}

    @cached_property
    def _then(self) -> dict[str, Inventory]:
        return _stored_in(self.run.folder) if self.run.folder else {}


def _stored_in(folder: RunFolder) -> dict[str, Inventory]:
    """A run can go on without it."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        content = json.loads((path := folder.path / INVENTORY).read_bytes())
        refuse_newer(path, content["format"], INVENTORY_FORMAT)
        return {key: each for key, each in content["splits"].items() if each.keys() >= Inventory.__required_keys__}
    return {}
