"""How large a table may grow when its grids and fine-tunes are spelt out. The file's own limits are the settings'."""

MOST_RUNS = 10_000
MOST_AXES = 50
"""Keys of one grid."""
MOST_ARGUMENT_CHARACTERS = 20_000_000
"""Of all runs' configs and overrides together, since the campaign's state holds them."""
LONGEST_RUN_NAME_BYTES = 240
MOST_GENERATIONS = LONGEST_RUN_NAME_BYTES // 2
"""Rows in a chain of `from`. Each adds a + and a letter to the name."""
YEARS = range(2000, 3000)
"""Of `start` and `end`."""
