"""Which fields of a WebDataset sample are its image and its label."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

from pretrain.data.files.decode import FIRST_EXTENSIONS, HEIC_EXTENSIONS, IMAGE_EXTENSIONS, extension_of, is_array_name
from pretrain.data.files.tar import Member
from pretrain.data.limits import LONGEST_CLASS_NAME, MOST_CLASSES, MOST_LABEL_BYTES
from pretrain.data.sources.imagenet import SYNSET, VALIDATION_IMAGE

# Whatever is installed, since an index is shared. webdataset writes a JPEG for img and image.
IMAGE_ENDINGS = IMAGE_EXTENSIONS | HEIC_EXTENSIONS | {"img", "image"}
NUMBER_ENDINGS, JSON_ENDINGS = frozenset(("cls", "cls2", "class")), frozenset(("json", "jsn"))
_JSON_KEYS = ("label", "cls", "class", "class_id", "label_id", "target", "class_name", "category")

LIST_KEY = "labels"
"""Of the json, for several. It is looked at last, since release 0.1.0 did not know it."""
_NUMBERS = re.compile(r"\[[\d\s,]*\]|\d+[\s,;|][\d\s,;|]*", re.ASCII)

Label = int | str | tuple[int | str, ...]
BLANK = (-1,)
"""An empty cls: no class where other samples have lists, and else a fault."""
NO_LABEL = "(none)"
"""In place of a label's field: no label is read, and each sample gets 0."""


class UnusableShardError(Exception):
    """The message continues a sentence that begins with the shard's name."""


class _IncompleteError(UnusableShardError):
    """A sample lacks its image or its label."""


class Fields(NamedTuple):
    """Each is empty for the usual one, as in KEY.jpg and KEY.cls."""

    image: str = ""
    label: str = ""
    """A field, or else a key of the json."""

    def roles(self) -> tuple[str, str]:
        """What all samples must share, or a mask would stand in for a lost image. The image's format may vary."""
        return self.image if is_array_name(self.image) else self.image.rpartition(".")[0], self.label


def how_to_name(kind: str, name: str) -> str:
    arguments = f"shards: PATTERN, {kind}: {json.dumps(name)}"
    return f"give the source as {{class_path: pretrain.data.shards.ShardSource, init_args: {{{arguments}}}}}"


class Sample(NamedTuple):
    key: str
    members: dict[str, Member]
    """By field: what follows the key."""
    descriptor: int
    tar_name: str

    def image(self, wanted: str) -> str:
        """Its field."""
        found = [wanted.lower()] if wanted else self.images()
        found = [field for field in found if field in FIRST_EXTENSIONS] or found  # KEY.jpg wins over KEY.mask.png
        if len(found) > 1:
            raise self._refusal(
                f"with the images {' and '.join(found[:8])}. To choose, {how_to_name('image', found[0])}"
            )
        if not found or found[0] not in self.members:
            raise self._incomplete(wanted)
        return found[0]

    def label(self, wanted: str) -> tuple[str, Label | None]:
        """Its field, unless that is a usual or the wanted one, and the label. None leaves the sample out."""
        if wanted:
            return "", 0 if wanted == NO_LABEL else self._named_label(wanted)
        for field in ("cls", "json"):
            if field in self.members:
                for name, label in self._labels_in(field):
                    if FIRST_EXTENSIONS.isdisjoint(self.members):  # beside KEY.jpg, release 0.1.0 let these two win
                        for rival, other in self._sound_labels(self.members.keys() - {"cls", "json"}):
                            if other != label and type(other) in (int, type(label)):
                                raise self._several_labels([rival, name])
                    return "", self._checked(label, may_be_a_name=field == "json")
        if SYNSET.fullmatch(self.tar_name):
            return "", self.tar_name
        if VALIDATION_IMAGE.fullmatch(name := self.key.rpartition("/")[2]):
            return "", name  # the source looks these up in the label file
        if not (found := [(field, *each) for field in self.members for each in list(self._labels_in(field))[:1]]):
            if lists := [each for each in self._named_labels(LIST_KEY) if isinstance(each, list)]:
                return "", self._checked(lists[0], may_be_a_name=True)
            raise self._incomplete("")
        if len(found) > 1:
            raise self._several_labels([field for field, _, _ in found])
        field, _, label = found[0]
        return field, self._checked(label, may_be_a_name=extension_of(field) in JSON_ENDINGS)

    def has_label(self) -> bool:
        """Sound or not."""
        try:
            self.label("")
        except UnusableShardError as error:
            return not isinstance(error, _IncompleteError)
        return True

    def is_pair(self, wanted: str) -> bool:
        """Whether it has a plain image and a plain label. A json may hold only metadata."""
        if IMAGE_ENDINGS.isdisjoint(self.members) or self.members.keys().isdisjoint(("cls", "json")):
            return False
        return "cls" in self.members or bool(self._named_labels(wanted or "json"))

    def passed_over(self, wanted: Fields) -> Iterator[tuple[str, str, str]]:
        """Where another field could be meant as well: "image" or "label", the one that is taken, and the other."""
        if not wanted.image:
            taken = self.image("")
            yield from (("image", taken, field) for field in self.images() if field != taken)
        if not wanted.label:
            label, labels = self.label("")[1], self._sound_labels(self.members)
            # A number and a name are two spellings of one class.
            alike = [(name, other) for name, other in labels if type(other) is type(label)]
            taken = next((name for name, other in alike if other == label), "the name")
            yield from (("label", taken, name) for name, other in alike if other != label)

    def images(self) -> list[str]:
        images = [field for field in self.members if extension_of(field) in IMAGE_ENDINGS]
        return images or [*filter(is_array_name, self.members)]

    def _labels_in(self, field: str) -> Iterator[tuple[str, Any]]:
        """Best first, each with the name that chooses it."""
        if extension_of(field) in NUMBER_ENDINGS:
            yield field, _numbers_in(self._content(field).decode(errors="replace"))
        elif extension_of(field) in JSON_ENDINGS:
            if isinstance(value := self._json(field), dict):
                yield from ((key, value[key]) for key in _JSON_KEYS if key in value)
            else:
                yield field, value

    def _sound_labels(self, fields: Iterable[str]) -> Iterator[tuple[str, Any]]:
        for field in sorted(fields, key=lambda field: (field != "cls", field != "json", field)):
            with suppress(UnusableShardError):
                yield from self._labels_in(field)

    def _named_labels(self, wanted: str) -> list[Any]:
        if (field := wanted.lower()) in self.members and extension_of(field) not in JSON_ENDINGS:
            found = [self._content(field).decode(errors="replace").strip()]
        elif field in self.members:
            found = [label for _, label in self._labels_in(field)]
        else:
            found = []
            for value in (self._json(field) for field in self.members if extension_of(field) in JSON_ENDINGS):
                with suppress(KeyError, TypeError):  # as in timm, a/b may be a key or a way through mappings
                    found.append(value[wanted] if wanted in value else reduce(getitem, wanted.split("/"), value))
        return found

    def _named_label(self, wanted: str) -> Label | None:
        if not (found := self._named_labels(wanted)):
            raise self._refusal(
                f"without the label {wanted:.100}, as a field or in its json. Correct the manifest's alt_label, or "
                + how_to_name("label", "FIELD")
            )
        label = _number_in(found[0]) if isinstance(found[0], str) else found[0]
        return None if isinstance(label, int | float) and label <= -1 else self._checked(label, may_be_a_name=True)

    def _json(self, field: str) -> Any:
        try:
            return json.loads(self._content(field))
        except (ValueError, RecursionError) as error:
            raise UnusableShardError(
                f"has the sample {self.key}, whose json is damaged: {error}. Correct it."
            ) from None

    def _content(self, field: str) -> bytes:
        if (member := self.members[field]).size > MOST_LABEL_BYTES:
            raise UnusableShardError(
                f"has the label file {member.name} of over {MOST_LABEL_BYTES:,} bytes. Shorten it."
            )
        return os.pread(self.descriptor, member.size, member.offset)  # which leaves the file's buffer as it is

    def _checked(self, label: object, may_be_a_name: bool) -> Label:
        if isinstance(label, list):
            return tuple(self._checked_one(each, may_be_a_name) for each in label)
        return BLANK if label is BLANK else self._checked_one(label, may_be_a_name)

    def _checked_one(self, label: object, may_be_a_name: bool) -> int | str:
        if isinstance(label, int | float) and 0 <= label < MOST_CLASSES and label == int(label):
            return int(label)
        if may_be_a_name and isinstance(label, str) and 0 < len(label) <= LONGEST_CLASS_NAME:
            return label
        raise self._refusal(
            f"with the label {label!r:.60}, which is out of range. A label is a whole number from 0 to "
            f"{MOST_CLASSES - 1:,} or, in a json, a name of up to {LONGEST_CLASS_NAME:,} characters; or a list of those"
        )

    def _incomplete(self, image: str) -> UnusableShardError:
        return _IncompleteError(
            f"has the sample {self.key} with only {', '.join([*self.members][:8])}. Each needs one image (such as "
            f"KEY.{image or 'jpg'}) and, for a classifier, one cls or a json with a label next to it. "
            "`tar --sort=name` keeps them together. If it is an archive of class folders, unpack it. "
            f"If the label has another name, {how_to_name('label', 'FIELD')}."
        )

    def _several_labels(self, names: list[str]) -> UnusableShardError:
        return self._refusal(f"with the labels {' and '.join(names[:8])}. To choose, {how_to_name('label', names[0])}")

    def _refusal(self, text: str) -> UnusableShardError:
        return UnusableShardError(f"has the sample {self.key} {text}.")


def _numbers_in(text: str) -> object:
    if _NUMBERS.fullmatch(text.strip()):
        return [*map(_number_in, re.findall(r"\d+", text))]
    return _number_in(text) if text.strip() else BLANK


def _number_in(text: str) -> int | str:
    digits = text.strip().removeprefix("-")
    return int(text) if digits.isascii() and digits.isdigit() and len(digits) < 20 else text
