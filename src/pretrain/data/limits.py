"""The most that a data file may hold or claim. Each is far above real use; docs/limits.md has the nearest."""

MOST_PIXELS = 128_000_000
MOST_IMAGE_BYTES = 1 << 30
MOST_CLASSES = 1_000_000
LONGEST_CLASS_NAME = 1000
MOST_LISTED_IMAGES = 1_000_000_000
"""Where each takes some bytes of memory, as in packing. Training lists none."""

DEEPEST_FOLDER = 100
MOST_WAYS_TO_A_FOLDER = 100

MOST_SHARDS = 100_000
MOST_LABEL_BYTES = 1 << 20
MOST_TAR_HEADER_BYTES = 1 << 20
MOST_TAR_PADDING_BYTES = 16 << 20
MOST_LIST_BYTES = 64 << 20
"""Of a manifest, the class names in an index, and ImageNet's label files."""

MOST_EXPANSION = 100
FREELY_EXPANDED_BYTES = 64 << 20
"""Up to here a compressed file may expand by any factor."""

MOST_IDX_BYTES = 2 << 30
MOST_IDX_IMAGES = 100_000_000
MOST_CIFAR_BYTES = 512 << 20
MOST_PICKLE_STEPS = 1_000_000
MOST_IMAGENET_LABELS = 500_000
MOST_DOWNLOAD_BYTES = 512 << 20

MOST_TABLE_BYTES = 4 << 30
MOST_TABLE_LINES = 50_000_000
MOST_LINE_BYTES = 1 << 20
MOST_PARQUET_ROWS = 50_000_000
