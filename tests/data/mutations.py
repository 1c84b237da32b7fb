"""Seeded damage to valid files, and the bounds within which a parser must cope with it.

`PRETRAIN_FUZZ_SECONDS=180 pytest -s -k fuzz` gives each parser that much CPU time, in place of a few cases. A failure
names its seed.
"""

import copy
import os
import re
import signal
import struct
import time
from collections import Counter
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from random import Random
from resource import RLIMIT_AS, getrlimit, setrlimit

from pretrain.data.files.tar import DamagedTarError
from pretrain.data.shards.scan import UnusableShardError
from pretrain.errors import InputError

SECONDS = float(os.environ.get("PRETRAIN_FUZZ_SECONDS", 0))
CASES = 100
REFUSALS = (InputError, DamagedTarError, UnusableShardError)
HANG_CPU_SECONDS = 30
SPARE_BYTES = 256 << 20
PAST_THE_BOUND = 5 * SPARE_BYTES
"""The size of a file that cannot be read whole within `bounded`."""
NUMBERS = [0, 1, 2, 127, 255, 511, 512, 513, 65535, 10**6, 2**31 - 1, 2**31, 2**32 - 1, 10**12, 2**63 - 1, 2**64 - 1]
ODD_VALUES = [None, True, 0, -1, 1, 3, 0.5, 10**12, 1e999, "", "x", "7", "\0", [], [0], [[]], ["x", 1], {}, {"x": 1}]


def hangs(*_):
    raise RuntimeError("it hangs")


@contextmanager
def bounded():
    """A huge allocation or a hang becomes an exception."""
    handler = signal.signal(signal.SIGPROF, hangs)
    before = getrlimit(RLIMIT_AS)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    setrlimit(RLIMIT_AS, (used + SPARE_BYTES, before[1]))
    signal.setitimer(signal.ITIMER_PROF, HANG_CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        setrlimit(RLIMIT_AS, before)


def fuzz(case):
    """A case may return its own word for how it ended."""
    outcomes, failures, began = Counter(), {}, time.process_time()
    for seed in count():
        if seed >= CASES and time.process_time() - began >= SECONDS:
            break
        try:
            with bounded():
                outcomes[case(Random(seed)) or "read"] += 1
        except REFUSALS:
            outcomes["refused"] += 1
        except Exception as error:
            failures[seed] = f"{error!s:.300} ({type(error).__name__})"
    print(f"{seed:,} cases, {len(failures):,} failures: {dict(outcomes)}")
    assert not failures, "\n".join(f"seed {seed}: {why!r}" for seed, why in list(failures.items())[:10])
    assert outcomes["read"]
    assert outcomes["refused"]


def mutated(content, draws, words=(b"\0",), spans=None):
    """One to three changes. `words` mean something in the format, and `spans` are where changes should fall."""
    content = bytearray(content)
    for _ in range(draws.choice([1, 1, 2, 3])):
        at = draws.randrange(*draws.choice(spans or [(0, len(content) + 1)]))
        length, number, word = draws.choice([1, 1, 2, 4, 8, 30, 512]), draws.choice(NUMBERS), draws.choice(words)
        packed = struct.pack(draws.choice(["<Q", ">Q"]), number)
        match draws.randrange(12):
            case 0 | 1:
                content[at : at + 1] = bytes(each ^ 1 << draws.randrange(8) for each in content[at : at + 1])
            case 2:
                content[at : at + length] = draws.randbytes(length)
            case 3:
                content[at : at + length] = bytes(length)
            case 4:
                new = draws.choice([packed, packed[:4], packed[4:], b"%d" % number, b"%011o" % number, b"-1"])
                content[at : at + len(new)] = new
            case 5 | 6:
                content[at : at + len(word)] = word
            case 7:
                content[at:at] = word * draws.choice([1, 1, 1, 2, 5000])
            case 8:
                del content[at : draws.choice([at + length, None])]
            case 9:
                origin = draws.randrange(len(content) + 1)
                content[at:at] = content[origin : origin + length]
            case _:
                if digits := re.compile(rb"\d+").search(content, at):
                    content[slice(*digits.span())] = (b"%o" % number).zfill(len(digits[0]))
    return bytes(content)


def reshaped(content, draws):
    """A copy of nested dicts and lists, in which one or two values are gone or odd. Changed bytes seldom parse."""

    def slots(parent):
        for key in parent if isinstance(parent, dict) else range(len(parent)) if isinstance(parent, list) else ():
            yield parent, key
            yield from slots(parent[key])

    content = copy.deepcopy(content)
    for _ in range(draws.choice([1, 1, 2])):
        parent, key = draws.choice([*slots(content)] or [([0], 0)])
        if draws.random() < 0.2:
            del parent[key]
        else:
            parent[key] = copy.deepcopy(draws.choice(ODD_VALUES))
    return content


def with_sound_checksums(tar):
    """Or nearly every change to a header would end at its checksum."""
    tar = bytearray(tar)
    for at in range(0, len(tar) - 511, 512):
        if tar[at + 257 : at + 262] == b"ustar":
            tar[at + 148 : at + 156] = b" " * 8
            tar[at + 148 : at + 155] = b"%06o\0" % sum(tar[at : at + 512])
    return bytes(tar)
