"""Output that cannot end or hold up a run: not with a closed pipe, a frozen terminal or a full disk."""

import io
import os
import sys
import threading
from contextlib import suppress
from typing import Any

_PATIENCE_SECONDS = 5.0
_MOST_HELD_BYTES = 1 << 20
_GAP = b"\n[some output is missing here: it could not be written]\n"


class _Outlet(io.RawIOBase):
    """What cannot be written now is held, and goes out with a later line."""

    def __init__(self, descriptor: int, name: str) -> None:
        self._descriptor, self.name = descriptor, name
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._held = bytearray()
        self._writer = threading.Thread()

    def write(self, data: Any) -> int:
        if len(self._held) < _MOST_HELD_BYTES:
            self._held += data
        elif not self._held.endswith(_GAP):
            self._held += _GAP
        if not self._writer.is_alive():
            self._writer = threading.Thread(target=self._drain, name="output", daemon=True)
            with suppress(RuntimeError):  # Python is shutting down
                self._writer.start()
                self._writer.join(_PATIENCE_SECONDS)
        return len(data)

    def _drain(self) -> None:
        with suppress(OSError):
            while self._held:
                written = os.write(self._descriptor, bytes(self._held))
                del self._held[:written]

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)


def protect_output() -> None:
    """For a command whose work is not its output. Streams that a caller has replaced stay as they are."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is not None and stream is getattr(sys, f"__{name}__"):
            with suppress(OSError):
                stream.flush()
            outlet: Any = _Outlet(stream.fileno(), stream.name)
            text: Any = io.TextIOWrapper(outlet, stream.encoding, "backslashreplace", line_buffering=True)
            text.mode = "w"
            setattr(sys, name, text)
