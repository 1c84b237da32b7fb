import multiprocessing
import os
import signal
import time
from functools import partial
from pathlib import Path

import pytest

from pretrain.errors import InputError
from pretrain.runs.once import Product, obtain
from tests.commands import wait_for

FORK = multiprocessing.get_context("fork")


def make(number, seconds):
    with open("made", "a") as log:
        log.write(f"{number} {os.getpid()}\n")
    time.sleep(seconds)
    return b"%d" % number


def want(count, seconds=0.0):
    products = [Product([Path("cache", str(n))], Path.read_bytes, partial(make, n, seconds)) for n in range(count)]
    assert obtain(products, "making", workers=1) == [b"%d" % number for number in range(count)]


def made():
    return [line.split() for line in Path("made").read_text().splitlines()] if Path("made").exists() else []


def test_ranks_share_the_work_and_do_each_part_once():
    together = FORK.Barrier(4)
    ranks = [FORK.Process(target=lambda: (together.wait(), want(24, 0.03))) for _ in range(4)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    assert [rank.exitcode for rank in ranks] == [0] * 4
    assert sorted(int(number) for number, _ in made()) == list(range(24))
    assert len({pid for _, pid in made()}) > 1


def test_the_work_of_a_killed_process_is_kept_and_its_claim_is_taken_over():
    (first := FORK.Process(target=want, args=(20, 0.1))).start()
    wait_for(lambda: len(made()) > 2)
    os.kill(first.pid, signal.SIGKILL)
    first.join()
    want(20)
    assert len(made()) <= 21


def test_a_place_that_cannot_be_written_is_passed_over():
    Path("file").touch()
    assert obtain([Product([Path("file/a"), Path("b")], Path.read_bytes, lambda: b"x")], "making") == [b"x"]
    with pytest.raises(InputError, match="PRETRAIN_CACHE"):
        obtain([Product([Path("file/a")], Path.read_bytes, lambda: b"x")], "making")
