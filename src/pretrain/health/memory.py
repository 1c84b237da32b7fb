"""Whether the kernel is killing processes for lack of memory. To its victim that is a SIGKILL like any other."""

import math
import re
import time
from contextlib import suppress
from pathlib import Path

_COUNTERS = Path("/proc/vmstat")  # also counts the kills within a job's own limit
_RECENT_SECONDS = 30.0  # a large process takes seconds to die


class OomKills:
    def __init__(self) -> None:
        self._count, self._risen_at = _count(), -math.inf

    def look(self) -> None:
        if (count := _count()) > self._count:
            self._count, self._risen_at = count, time.monotonic()

    def are_recent(self) -> bool:
        self.look()
        return time.monotonic() - self._risen_at < _RECENT_SECONDS


def _count() -> int:
    with suppress(OSError):
        return sum(map(int, re.findall(r"^oom_kill (\d+)", _COUNTERS.read_text(), re.MULTILINE)))
    return 0
