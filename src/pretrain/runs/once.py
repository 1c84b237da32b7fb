"""Costly files that many processes want at once, such as an index: one makes each, and the others find it.

A claim only saves work. Whoever makes a file makes the same one and renames it into place, so a lost race is harmless.
"""

import multiprocessing
import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from pretrain.errors import InputError
from pretrain.host.process import die_with_parent, usable_cores
from pretrain.runs.files import make_folder, safe_write, write_new
from pretrain.runs.lease import Holder, keep_renewing, read_lease

T = TypeVar("T")

_MOST_WORKERS = 8  # each rank of a node starts its own
_ALONE_SECONDS = 1.0
_REPORT_SECONDS = 10


@dataclass(frozen=True)
class Product(Generic[T]):
    places: Sequence[Path]
    """Where it may lie, best first."""
    read: Callable[[Path], T | None]
    """None if that file is stale or damaged. It may raise OSError for a missing one."""
    make: Callable[[], bytes | Iterator[bytes]]
    """A large one comes in pieces."""

    def find(self) -> T | None:
        for path in self.places:
            with suppress(OSError):
                if (found := self.read(path)) is not None:
                    return found
        return None


def obtain(products: Sequence[Product[T]], doing: str, workers: int | None = None) -> list[T]:
    """Make those that are missing, together with every other process that wants them."""
    found = [product.find() for product in products]
    began = reported = time.monotonic()
    helpers: list[multiprocessing.process.BaseProcess] = []
    more_helpers = (workers or min(usable_cores(), _MOST_WORKERS)) - 1
    try:
        while missing := [at for at, value in enumerate(found) if value is None]:
            for at in _shuffled(missing):
                found[at] = _find_or_make(products[at])
                if more_helpers and time.monotonic() - began > _ALONE_SECONDS:
                    left = [products[each] for each in missing if found[each] is None]
                    helpers, more_helpers = [_start_helper(left) for _ in left[:more_helpers]], 0
                if time.monotonic() - reported > _REPORT_SECONDS:
                    reported, done = time.monotonic(), sum(value is not None for value in found)
                    print(f"{doing}, once" + f": {done:,} of {len(found):,}" * (len(found) > 1), flush=True)
            if all(found[at] is None for at in missing):
                time.sleep(min(2.0, 0.02 + (time.monotonic() - began) / 20))
    finally:
        for helper in helpers:
            helper.join(0 if any(value is None for value in found) else 1)
            helper.kill()
            helper.join()
    return [value for value in found if value is not None]


def _shuffled(items: Sequence[T]) -> list[T]:
    """Processes that start together each take their own order, and so seldom meet."""
    return random.SystemRandom().sample(items, len(items))


def _start_helper(products: Sequence[Product]) -> multiprocessing.process.BaseProcess:
    def help_out(parent_pid: int) -> None:
        die_with_parent(parent_pid)
        with suppress(Exception, KeyboardInterrupt):  # the parent meets the same failure, and reports it
            for product in _shuffled(products):
                _find_or_make(product)

    helper = multiprocessing.get_context("fork").Process(target=help_out, args=(os.getpid(),))
    helper.start()
    return helper


def _find_or_make(product: Product[T]) -> T | None:
    """None while another process makes it."""
    if (found := product.find()) is not None:
        return found
    content: bytes | Iterator[bytes] | None = None
    cause = ""
    for path in product.places:
        with _claimed(path) as is_ours:
            if is_ours is None:
                continue
            if not is_ours or (found := product.find()) is not None:
                return found
            content = content if isinstance(content, bytes) else product.make()
            try:
                with safe_write(path) as file:
                    file.writelines([content] if isinstance(content, bytes) else content)
            except OSError as error:
                cause = f" ({error.strerror})"
                continue
        if (found := product.read(path)) is None:
            raise InputError(f"the data changed while {path.name} was made from it. Wait until it is fully written.")
        return found
    raise InputError(f"found nowhere to keep {product.places[0].name}{cause}. Set PRETRAIN_CACHE to a writable folder.")


@contextmanager
def _claimed(path: Path) -> Iterator[bool | None]:
    """Whether this process is the one to make the file. None if it cannot write there."""
    claim = path.with_name(f".{path.name}.claim")
    try:
        make_folder(path.parent)
        with suppress(FileNotFoundError):
            if not read_lease(claim).is_live():
                claim.unlink()
        write_new(claim, Holder.of(os.getpid()).as_bytes())
        is_ours: bool | None = True
    except OSError as error:
        is_ours = False if isinstance(error, FileExistsError) and path.parent.is_dir() else None
    if not is_ours:
        yield is_ours
        return
    done = keep_renewing(claim)
    try:
        yield True
    finally:
        done.set()
        with suppress(OSError):
            claim.unlink()
