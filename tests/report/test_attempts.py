import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pretrain.jobs.records import JobRecord
from pretrain.report.attempts import Curve, attempts_in, thinned
from pretrain.report.goodput import Usage, device_seconds, devices_over_time
from pretrain.report.page import as_page
from tests.report.folders import event, results_of, start, training, write


def test_goodput_counts_start_up_lost_steps_and_spare_nodes_but_not_the_queue():
    two_nodes = {"trainer.num_nodes": 2}
    events = [start(0, 20, two_nodes, ranks=8), *training(0, 80, 20)]
    events += [start(50, 5010, two_nodes, ranks=8), *training(50, 100, 5010)]
    write("run", [*events, event("attempt_end", 100, 5060, outcome="finished")])
    killed = JobRecord("slurm", "1", "1", ["node1", "node2", "node3"], 0, 0, bad_nodes={"node3": "no GPU"})
    for number, job in enumerate([killed, JobRecord("slurm", "2", "1", ["node1", "node2"], 50, 5000, 5070)], 1):
        Path(f"run/jobs/{number}").mkdir(parents=True)
        job.write(Path(f"run/jobs/{number}"))
    (run,) = results_of("run").runs
    assert device_seconds(run.usage.lost) == 30 * 8
    assert run.usage.goodput == pytest.approx(100 * 8 / (100 * 12 + 70 * 8))
    assert [(each.kind, each.step) for each in run.incidents] == [("bad node", 0), ("death", 80)]
    assert [step for step, _ in run.curves["loss"].lost[0]] == [50, 60, 70, 80]


def test_without_a_job_the_command_holds_the_devices_and_a_hang_is_lost():
    events = [start(0, 110, command_started=100), *training(0, 50, 110), event("restart", 50, 760, message="it hung")]
    events += [event("attempt_end", 50, 760, outcome="crashed"), start(50, 770, command_started=100)]
    events += [*training(50, 70, 770)]
    assert Usage.of(attempts_in(events, is_live=True), []).goodput == pytest.approx(70 / 690)
    assert Usage.of(attempts_in(events, is_live=False), []).goodput == pytest.approx(50 / 690)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 20), st.integers(0, 99)), min_size=1, max_size=6))
def test_after_any_rollbacks_each_step_is_drawn_and_credited_once(plan):
    events, step, time = [], 0, 0
    for back, tens, pause in plan:
        first = max(0, step // 50 - back) * 50
        step, time = first + 10 * tens, time + pause
        events += [start(first, time, command_started=1e-9), *training(first, step, time)]
        time += step - first
    attempts = attempts_in([*events, event("attempt_end", step, time, outcome="finished")], is_live=False)
    curve, usage = Curve.of((each.loss, each.kept_until) for each in attempts), Usage.of(attempts, [])
    assert [each for each, _ in curve.kept] == list(range(10, step + 1, 10))
    assert device_seconds(usage.kept) == step
    assert device_seconds(usage.lost) == 10 * sum(tens for _, tens, _ in plan) - step
    assert device_seconds(usage.allocated) == pytest.approx(time)
    slices = devices_over_time(usage.kept, usage.window, 7)
    assert sum(slices) / 7 == pytest.approx(usage.goodput)


@given(st.lists(st.floats(-9, 9) | st.just(math.nan), min_size=1, max_size=80), st.integers(5, 30))
def test_thinning_keeps_the_ends_the_extremes_and_a_gap(values, most):
    few = thinned(list(enumerate(values)), most)
    steps = [step for step, _ in few]
    assert len(few) <= most
    assert steps == sorted({0, len(values) - 1, *steps})
    for pick in (min, max):
        assert pick((v for _, v in few if v == v), default=0) == pick((v for v in values if v == v), default=0)
    assert any(math.isnan(value) for _, value in few) == any(map(math.isnan, values))


@pytest.mark.parametrize(
    "loss", [lambda step: step % 7, lambda _: None, lambda _: 0, lambda step: 1e30 * (step > 9) + 2]
)
def test_any_long_curve_gives_a_small_page(loss):
    steps = (event("metrics", step, step, loss=loss(step)) for step in range(1, 10_001))
    write("run", [start(0, 0, total_steps=10_000), *steps, event("attempt_end", 10_000, 10_000, outcome="finished")])
    page = as_page(results_of("run"))
    assert len(page) < 50_000
    assert ",nan" not in page
