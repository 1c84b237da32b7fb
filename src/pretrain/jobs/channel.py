"""Messages between a job's processes: a line of JSON each, which can carry no code."""

import json
import socket
from contextlib import suppress
from typing import Any

Message = dict[str, Any]

PING_SECONDS = 2.0
_SEND_SECONDS = 5.0
_LONGEST_BYTES = 1 << 20


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(_SEND_SECONDS)
        self._socket, self._unread = connection, b""
        self.is_open = True

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: Message) -> None:
        """A peer that is gone shows when it is next read."""
        with suppress(OSError):
            self._socket.sendall(json.dumps(message).encode() + b"\n")

    def read(self) -> list[Message]:
        """Call it when there is something to read."""
        try:
            received = self._socket.recv(1 << 16)
            *lines, self._unread = (self._unread + received).split(b"\n")
            messages = [dict(json.loads(line)) for line in lines]
        except (OSError, ValueError, TypeError, RecursionError):
            received, messages = b"", []
        self.is_open = bool(received) and len(self._unread) < _LONGEST_BYTES
        return messages

    def close(self) -> None:
        self.is_open = False
        self._socket.close()
