"""Keeps a source's large files open, once for a rank and all its workers.

On a parallel file system an open is a trip to the metadata server, and every worker of a rank reads the same files.
So one process opens them, and passes the workers descriptors, which involves no file system.
"""

import functools
import multiprocessing
import os
import resource
import socket
import threading
from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

MOST_OPEN = 640
MOST_LENT = 192
"""To all workers together. With validation's files and the index, a rank then holds under 1,024."""
_EXIT_SECONDS = 5


class Descriptor:
    """Closed when its last user drops it. Read it by offset, since processes share its position."""

    def __init__(self, number: int) -> None:
        self.number = number

    def __del__(self, close: Callable[[int], None] = os.close) -> None:  # `os` may be gone at exit
        close(self.number)


class OpenFiles:
    """Files are named by their place in `paths`."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._keep(min(MOST_OPEN, allowed // 2) if allowed > 0 else MOST_OPEN)
        self._connections: list[socket.socket] = []
        self._server: socket.socket | None = None
        self._borrowed: dict[int, Descriptor] = {}
        self._expected: deque[int] = deque()
        self._at_once = 1

    def __reduce__(self) -> Any:
        return type(self), (self.paths,)

    def __getitem__(self, file: int) -> Descriptor:
        if self._server and file not in self._borrowed:
            self._borrow(self._server, file)
        return self._borrowed.get(file) or self._opened(file)  # which also tells why the server could not open it

    def expect(self, files: Iterable[int]) -> None:
        """In the order of their use, so that a worker can ask for several at a time."""
        self._expected = deque(files)

    @contextmanager
    def served(self, workers: int, prepare: Callable[[], None]) -> Iterator[None]:
        """Fork the workers within this. `prepare` runs first in the process that serves them."""
        theirs, self._connections = map(list, zip(*(socket.socketpair() for _ in range(workers)), strict=True))
        server = multiprocessing.get_context("fork").Process(target=self._serve, args=(theirs, prepare), daemon=True)
        server.start()
        _close(theirs)
        try:
            yield
        finally:
            _close(self._connections)
            server.kill()
            server.join(_EXIT_SECONDS)

    def enter_worker(self, number: int) -> None:
        """One that is not served reads in order, and needs one file at a time."""
        self._keep(1)
        if self._connections:
            self._at_once = max(1, MOST_LENT // len(self._connections))
            self._server = self._connections.pop(number)
            _close(self._connections)

    def _keep(self, count: int) -> None:
        paths = self.paths
        self._opened = functools.lru_cache(count)(lambda file: Descriptor(os.open(paths[file], os.O_RDONLY)))

    def _borrow(self, server: socket.socket, file: int) -> None:
        wanted, expected = {file: None}, self._expected
        while expected and (len(wanted) < self._at_once or expected[0] in wanted):
            wanted[expected.popleft()] = None
        lacking, spare = [each for each in wanted if each not in self._borrowed], self._borrowed.keys() - wanted
        while len(self._borrowed) + len(lacking) > self._at_once:
            del self._borrowed[spare.pop()]
        server.sendall(array("i", lacking), socket.MSG_NOSIGNAL)
        answer, numbers, *_ = socket.recv_fds(server, 1, len(lacking))
        if not answer:
            raise ConnectionError("the process that opens the files has died")
        self._borrowed.update(zip(lacking, map(Descriptor, numbers), strict=False))

    def _serve(self, connections: list[socket.socket], prepare: Callable[[], None]) -> None:
        """A thread for each worker, so that a slow open holds up only those that need that file."""
        prepare()
        _close(self._connections)
        opening: dict[int, threading.Lock] = defaultdict(threading.Lock)

        def lend(connection: socket.socket, request: bytes) -> None:
            found = []
            with suppress(OSError):
                for file in array("i", request):
                    with opening[file]:
                        found.append(self._opened(file))
            socket.send_fds(connection, [b"."], [each.number for each in found])

        def answer(connection: socket.socket) -> None:
            with connection, suppress(ConnectionError):
                while request := connection.recv(4 * MOST_LENT):
                    lend(connection, request)

        threads = [threading.Thread(target=answer, args=(each,)) for each in connections]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()


def _close(connections: list[socket.socket]) -> None:
    while connections:
        connections.pop().close()
