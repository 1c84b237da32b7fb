"""The tuner's decisions, on made-up speeds."""

import itertools
import math
from dataclasses import replace
from random import Random

import pytest

from pretrain.settings.tuning import (
    BINDING,
    BUCKET,
    COMPILE,
    KNOBS,
    MEMORY_FORMAT,
    MICRO_BATCH,
    PREFETCH,
    THREADS,
    WORKERS,
)
from pretrain.tuning.judgement import expected_seconds, gain_of, limit_of
from pretrain.tuning.search import Search, is_sensible, space_for
from pretrain.tuning.study import Facts, Trial

GIVEN = dict(zip(KNOBS, (0, 1, 3, False, "contiguous", "none", 2, 25), strict=True))
FACTS = Facts("id", "GPU", True, True, 12, 8, 4, 4096, False, GIVEN, GIVEN | {WORKERS: 11, MICRO_BATCH: 128})


def timed(values, pace=1.0, seconds=10.0, warm_up=1.0, **more):
    return Trial(values, seconds, {"pace": pace, "warm_up_seconds": warm_up, **more})


def test_the_space_holds_the_given_values_and_stays_within_the_cores():
    space = space_for(FACTS, KNOBS)
    assert all(GIVEN[knob] in space[knob] for knob in KNOBS)
    assert (max(space[WORKERS]), space[MICRO_BATCH]) == (12, [3, 16, 32, 64, 128, 256])
    assert not is_sensible(GIVEN | {WORKERS: 13}, FACTS)
    assert is_sensible(GIVEN | {WORKERS: 13, THREADS: 2}, replace(FACTS, given=GIVEN | {WORKERS: 13}))
    assert {knob for knob, values in space_for(FACTS, [THREADS]).items() if len(values) > 1} == {THREADS}


def test_what_would_change_the_result_or_cannot_work_is_not_searched():
    space = space_for(replace(FACTS, has_batch_norm=True, can_compile=False, ranks=1, local_ranks=1), KNOBS)
    assert (space[MICRO_BATCH], space[COMPILE], space[BUCKET], space[BINDING]) == (
        [3],
        [False],
        [25],
        ["none", "split"],
    )


@pytest.mark.parametrize("seed", range(5))
def test_forty_trials_come_within_5_percent_of_a_grid_of_thousands(seed):
    draws, space = Random(seed), space_for(FACTS, KNOBS)
    free = {
        knob: {value: draws.uniform(0.85, 1) for value in space[knob]} for knob in (COMPILE, MEMORY_FORMAT, BINDING)
    }
    workers_needed, most_that_fit = draws.randint(2, 9), draws.choice([64, 128, 256])

    def speed(values):
        fed = min(1, (values[WORKERS] + 0.3) / workers_needed) * 0.98 ** max(0, values[WORKERS] - workers_needed)
        filled = values[MICRO_BATCH] / (values[MICRO_BATCH] + 20) * (values[MICRO_BATCH] <= most_that_fit)
        return fed * filled * math.prod(free[knob][values[knob]] for knob in free)

    search, values = Search(FACTS, space), GIVEN
    while values and len(search.trials) < 40:
        search.add(timed(values, 1 / speed(values)) if speed(values) else Trial(values, 1, problem="out of memory"))
        values = search.next_values(lambda _: True)
    grid = [dict(zip(space, each, strict=True)) for each in itertools.product(*space.values())]
    assert len(grid) > 5000
    assert speed(search.best.values) > 0.95 * max(map(speed, grid))
    assert len({tuple(trial.values.values()) for trial in search.trials}) == len(search.trials)


def test_a_search_ends_when_nothing_is_left_or_affordable():
    search = Search(FACTS, space_for(replace(FACTS, given=GIVEN), [MEMORY_FORMAT, PREFETCH]))
    search.add(timed(GIVEN))
    assert search.next_values(lambda _: False) is None
    search.add(timed(search.next_values(lambda _: True)))
    assert search.next_values(lambda _: True) is None  # prefetch means nothing without workers


@pytest.mark.parametrize(
    ("defaults", "winner", "at_first", "is_real"),
    [
        ([100, 101], [120, 119], 121, True),
        ([100, 100], [102, 102], 102, False),
        ([100, 125], [120, 121], 122, False),
        ([100, 101], [108], 140, False),
        ([100, 140], [500, 450], 520, True),
    ],
)
def test_a_gain_within_the_noise_is_none(defaults, winner, at_first, is_real):
    assert gain_of(defaults, winner, at_first).is_real == is_real


@pytest.mark.parametrize(
    ("fed", "alone", "limit"), [(0.5, 0.45, "data"), (0.97, 0.6, "communication"), (1.04, 0.95, "compute")]
)
def test_the_limit_is_what_a_run_gains_most_without(fed, alone, limit):
    assert limit_of(timed(GIVEN, pace_without_data=fed, pace_alone=alone)).startswith(limit)


def test_compiling_is_expected_to_be_paid_once_for_each_graph():
    compiled = GIVEN | {COMPILE: True}
    trials = [timed(compiled, seconds=100, warm_up=90)]
    same_graph, another = (expected_seconds(compiled | change, trials) for change in ({WORKERS: 2}, {MICRO_BATCH: 16}))
    assert expected_seconds(GIVEN, trials) == 10 < same_graph < another == 100
