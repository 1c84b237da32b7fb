"""Checksums of the named formulas. As a program it prints them, and starts without torch."""

import json
import zlib

import numpy as np

from pretrain.formulas import NAMED_FORMULAS

NAMES = [name for name in NAMED_FORMULAS if "-1k" in name]


def checksum_of(name):
    """Of images at both ends of the 21k set, in the first, the last and a held-out instance."""
    start, end = (NAMED_FORMULAS[name](first_class=first, classes=2) for first in (0, 20_998))
    return zlib.crc32(np.array([start.draw(0, 0), start.draw(1, 7), end.draw(20_998, 999), end.draw(20_999, 1234)]))


if __name__ == "__main__":
    print(json.dumps({name: checksum_of(name) for name in NAMES}))
