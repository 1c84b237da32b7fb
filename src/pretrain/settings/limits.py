"""How much a config, a campaign file or a flag may hold. Each limit is far above real use."""

from dataclasses import dataclass

MOST_BYTES = 1 << 20
"""Of a config together with all that it extends, or of a campaign file. An alias counts as the text it stands for."""
MOST_VALUES = 100_000
"""Keys, values, lists and mappings, counted likewise."""
DEEPEST_NESTING = 32
LONGEST_TEXT = 10_000
LONGEST_NAME_BYTES = 255
LONGEST_PATH_BYTES = 3800
"""Of a run_dir. Linux allows 4,096, and the run's own files need some."""
LARGEST_WHOLE_NUMBER = 2**64 - 1
LARGEST_COUNT = 10**15
"""For a setting that has no bound of its own. It is exact as a float, and sums of it fit into 64 bits."""
MOST_PROCESSES = 1024
"""Ranks on a node, and a rank's workers or threads."""
MOST_NODES = 100_000
DEEPEST_EXTENDS = 20
MOST_EXTENDED = 200
"""Files behind one `--config`. One that is named twice is read twice."""
MOST_PROBLEMS = 50
"""That are told at once. Each costs a search for the nearest valid name."""


@dataclass
class Amount:
    """How much has been read so far."""

    bytes: int = 0
    values: int = 0

    def add(self, size: int, values: int) -> str | None:
        """Gives the problem, if this passes a limit."""
        self.bytes += size
        self.values += values
        if self.bytes <= MOST_BYTES and self.values <= MOST_VALUES:
            return None
        limit = f"{MOST_BYTES >> 20} MiB" if self.bytes > MOST_BYTES else f"{MOST_VALUES:,} values"
        return f"this makes it more than {limit}, counting each YAML alias and extended config in full. Shorten it"
