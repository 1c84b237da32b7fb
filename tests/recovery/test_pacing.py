"""The planner of finish_by, on runs that are only arithmetic."""

import numpy as np
import pytest

from pretrain.optim.cuts import Cut, length_at
from pretrain.recovery.pacing import Forecast, Pace, next_cuts
from pretrain.recovery.window import Window, undoes_cooldown, window_for

DAY, HOUR = 86_400, 3600


def day_of(total, seconds_at):
    """The cuts, and when the run ended. Each step's time varies by a third."""
    now, step, cuts, pace, noise = 0.0, 0, [], Pace(), np.random.default_rng(0)
    while step < (last := cuts[-1].last_step if cuts else total):
        now, step = now + (took := seconds_at(now / DAY) * noise.uniform(0.67, 1.33)), step + 1
        pace.add(took, DAY - now)
        if pace.seconds and step < last:
            forecast = Forecast(DAY - 60 - now, (last - step) * pace.seconds, pace.seconds)
            cuts = next_cuts(step, total, 0.2, cuts, forecast) or cuts
    return cuts, now


@pytest.mark.parametrize(("when", "factor"), [(0, 1), (0.5, 2), (0.9, 2), (0.97, 4), (0.85, 0.5)])
def test_a_run_ends_in_the_last_minutes_whenever_its_speed_changes(when, factor):
    cuts, ended = day_of(10**6, lambda share: 5 * (factor if share > when else 1))
    assert DAY - 600 < ended < DAY
    assert len(cuts) < 40
    if when <= 0.5:
        assert 1 - cuts[0].step / cuts[-1].last_step == pytest.approx(0.2, abs=0.02)


def test_a_run_that_fits_is_not_cut_though_it_begins_too_slowly():
    assert day_of(16_000, lambda share: 50 if share < 0.03 else 5)[0] == []


def test_other_schedules_reach_their_ends_without_a_jump():
    cuts = [Cut(400, 500), Cut(420, 450), Cut(440, 600)]
    shares = np.array([step / length_at(step, 1000, cuts) for step in range(601)])
    assert (shares[400], shares[-1]) == (0.4, 1)
    assert -0.002 < np.diff(shares).min() < np.diff(shares).max() < 0.02


def test_a_cooldown_that_was_made_much_longer_does_not_seem_over_before_its_last_step():
    cuts = [Cut(800, 900), Cut(898, 990)]
    assert [step for step in range(991) if length_at(step, 1000, cuts) <= step] == [990]


def test_a_length_counts_from_the_start_that_opened_the_window():
    first = window_for("24h", None, False, 100)
    assert window_for("24h", first, False, 100 + 2 * DAY).closes == 100 + DAY
    assert window_for("25h", first, False, 100 + HOUR).closes == 100 + DAY + HOUR
    assert window_for("12h", first, True, 100 + 7 * DAY).closes == 100 + 7 * DAY + 12 * HOUR


@pytest.mark.parametrize(("more", "expected"), [(-HOUR, False), (HOUR, False), (DAY, True)])
def test_a_cooldown_under_way_is_given_up_only_if_there_is_time_for_another(more, expected):
    last, began, now = Window("a", 0, DAY), DAY - 5 * HOUR, DAY - 2 * HOUR
    assert undoes_cooldown(last, Window("b", 0, DAY + more), began, now) == expected
