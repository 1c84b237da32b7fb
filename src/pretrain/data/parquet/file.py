"""One Parquet file, read a few rows at a time, with all that pyarrow raises turned into bad input."""

import json
import os
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pretrain.data.files.contents import refuse_special
from pretrain.data.limits import (
    FREELY_EXPANDED_BYTES,
    LONGEST_CLASS_NAME,
    MOST_CLASSES,
    MOST_EXPANSION,
    MOST_LIST_BYTES,
    MOST_PARQUET_ROWS,
)
from pretrain.errors import InputError, printable

_MAGIC, _LFS_POINTER = b"PAR1", b"version https://git-lfs"
_BUFFER_BYTES = 1 << 20
_CELLS_AT_ONCE, _IMAGES_AT_ONCE = 2048, 16


class Column(NamedTuple):
    kind: str
    """image, text, number, list or other."""
    classes: tuple[str, ...] = ()
    """Of a ClassLabel, or of a list of them."""


class Cells(NamedTuple):
    texts: list[str]
    """Each different value. A null is empty."""
    codes: np.ndarray
    """Places in `texts`."""
    sizes: np.ndarray | None = None
    """In a column of lists, how many of the codes each row has. A null list has one, for the empty text."""


class ParquetFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as file:
            self.rows, self.size = file.metadata.num_rows, path.stat().st_size
            if not 0 <= self.rows <= MOST_PARQUET_ROWS:
                raise ValueError(f"it announces {self.rows:,} rows, and the most is {MOST_PARQUET_ROWS:,}")
            self._most_bytes = max(FREELY_EXPANDED_BYTES, MOST_EXPANSION * self.size)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            self._refuse_expansion(sum(group.total_byte_size for group in groups))
            features = _features(file.schema_arrow.metadata or {})
            self.columns = {
                field.name: Column(_kind_of(field.type), _classes_in(features.get(field.name)))
                for field in file.schema_arrow
            }

    def images(self, column: str) -> Iterator[tuple[str, bytes | None]]:
        """Each row's path, which may be empty, and its bytes."""
        for values in self._batches(column, _IMAGES_AT_ONCE):
            with self._as_bad_input():
                cells = values.to_pylist()
            for cell in cells:
                if isinstance(cell, dict):
                    yield str(cell.get("path") or ""), cell.get("bytes")
                else:
                    yield (cell, None) if isinstance(cell, str) else ("", cell)

    def _batches(self, column: str, size: int) -> Iterator[Any]:
        rows = expanded = 0
        with self._opened() as file:
            for batch in file.iter_batches(size, columns=[column], use_threads=False):
                batch.validate(full=True)
                rows, expanded = rows + len(batch), expanded + batch.nbytes + len(batch)
                self._refuse_expansion(expanded)  # a repeated value is stored once
                if rows > self.rows:
                    break
                yield batch.column(column)
            if rows != self.rows:
                raise ValueError(f"its column {column} has not the {self.rows:,} rows that it announces")

    def _refuse_expansion(self, size: int) -> None:
        if size > self._most_bytes:
            raise InputError(
                f"{self.path} expands to over {MOST_EXPANSION} times its size. If that is as it should be, write it "
                "again with pyarrow's compression='none' and use_dictionary=False."
            )

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        with self._as_bad_input():
            refuse_special(self.path)
            with open(self.path, "rb", buffering=0) as raw:
                _refuse_other_content(self.path, raw.fileno())
                yield pq.ParquetFile(raw, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True)

    @contextmanager
    def _as_bad_input(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            fix = "Copy it again, or give the job more memory."
            raise InputError(f"{self.path} does not fit in memory. {fix}") from None
        except (pa.ArrowException, OSError, ValueError, KeyError, OverflowError, RecursionError) as error:
            if isinstance(error, OSError) and error.errno:
                fix = " It is a link: download the data again or, in a container, bind its target."
                raise InputError(f"cannot read {self.path}: {error.strerror}.{fix * self.path.is_symlink()}") from None
            cause = printable(str(error).strip().partition("\n")[0].rstrip(". ")[:200])
            raise InputError(f"{self.path} is damaged: {cause}. Copy it again.") from None


def cells_of(files: Sequence[ParquetFile], column: str) -> Cells:
    places: dict[str, int] = {}
    codes, sizes, has_lists = array("i"), array("i"), files[0].columns[column].kind == "list"
    for file in files:
        for values in file._batches(column, _CELLS_AT_ONCE):
            with file._as_bad_input():
                if has_lists:
                    values = values.cast(pa.large_list(values.type.value_type))
                    values = values.fill_null(pa.scalar([None], values.type)) if values.null_count else values
                    sizes.frombytes(values.value_lengths().to_numpy().astype(np.int32).tobytes())
                    values = values.flatten()
                encoded = values.cast(pa.large_string()).fill_null("").dictionary_encode()
                texts = encoded.dictionary.to_pylist()
            if any(len(text) > LONGEST_CLASS_NAME for text in texts):
                raise InputError(
                    f"{file.path} has over {LONGEST_CLASS_NAME:,} characters in a cell of {column}, too many for a "
                    "label, a group or a split. Choose another column."
                )
            is_number = not pa.types.is_string(values.type) and file.columns[column].kind != "text"
            own = [
                places.setdefault("" if is_number and text == "nan" else text.strip(), len(places)) for text in texts
            ]
            codes.frombytes(np.array(own, np.int32)[encoded.indices.to_numpy()].tobytes())
    return Cells(list(places), np.array(codes, np.int32), np.array(sizes, np.int32) if has_lists else None)


def _refuse_other_content(path: Path, descriptor: int) -> None:
    start, size = os.pread(descriptor, len(_LFS_POINTER), 0), os.fstat(descriptor).st_size
    if start == _LFS_POINTER:
        raise InputError(f"{path} is only a pointer of Git LFS. Run `git lfs pull` in its folder.")
    if not start.startswith(_MAGIC):
        raise InputError(f"{path} is {'not a Parquet file' if size else 'empty'}. Copy it again.")
    end = os.pread(descriptor, 8, max(0, size - 8))
    if not end.endswith(_MAGIC):
        raise InputError(f"{path} ends early, after {size:,} bytes. Copy it again.")
    if int.from_bytes(end[:4], "little") > MOST_LIST_BYTES:
        raise ValueError(f"its footer has over {MOST_LIST_BYTES:,} bytes")


def _kind_of(type_: Any) -> str:
    types = pa.types
    type_ = type_.value_type if types.is_dictionary(type_) else type_
    if types.is_struct(type_):
        fields = {field.name: field.type for field in type_}
        has_bytes = "bytes" in fields and (types.is_null(fields["bytes"]) or _is_bytes(fields["bytes"]))
        return "image" if has_bytes or fields.keys() == {"path"} else "other"
    if types.is_list(type_) or types.is_large_list(type_) or types.is_fixed_size_list(type_):
        return "list" if _kind_of(type_.value_type) in ("text", "number") else "other"
    if types.is_string(type_) or types.is_large_string(type_) or types.is_string_view(type_):
        return "text"
    if types.is_integer(type_) or types.is_floating(type_) or types.is_boolean(type_) or types.is_null(type_):
        return "number"
    return "image" if _is_bytes(type_) else "other"


def _is_bytes(type_: Any) -> bool:
    return pa.types.is_binary(type_) or pa.types.is_large_binary(type_) or pa.types.is_binary_view(type_)


def _features(metadata: dict[bytes, bytes]) -> dict[str, Any]:
    """What `datasets` says of the columns."""
    match json.loads(metadata.get(b"huggingface", b"{}")):
        case {"info": {"features": dict(features)}}:
            return features
    return {}


def _classes_in(feature: Any) -> tuple[str, ...]:
    match feature:
        case {"feature": inner} | [inner]:
            return _classes_in(inner)
        case {"names": list(names)}:
            if len(names) > MOST_CLASSES or any(len(str(name)) > LONGEST_CLASS_NAME for name in names):
                raise ValueError(
                    f"it has over {MOST_CLASSES:,} classes, or a name of over {LONGEST_CLASS_NAME:,} letters"
                )
            different: dict[str, None] = {}
            for number, name in enumerate(map(str, names)):  # ImageNet has two classes named crane
                different[f"{name} ({number})".strip() if not name or name in different else name] = None
            return tuple(different)
    return ()
