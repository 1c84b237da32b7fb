"""The real tick, on a simulated cluster."""

import random
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.campaign_cluster import Conditions, SimulatedCluster, SimulatedJob
from pretrain.campaign.schedulers.interface import (
    BarredError,
    BusyError,
    NoAnswerError,
    Node,
    NoRoomError,
    Order,
    Progress,
    RefusedError,
)
from pretrain.campaign.schedulers.reasons import HUB_IS_BUSY
from pretrain.campaign.state import State, read_state
from pretrain.campaign.table import Run, Table
from pretrain.campaign.tick import tick
from pretrain.errors import EXIT_BAD_INPUT, EXIT_DIVERGED, EXIT_FAILED, EXIT_STOPPED, InputError
from pretrain.report.status import RunStatus
from pretrain.runs.lease import Lease


def run(name, nodes=1, takes=300, **more):
    return Run(name, nodes=nodes, gpus=4, takes=takes, walltime=7200, **more)


class Night:
    def __init__(self, *runs, nodes=4, conditions=None, **table):
        table = Table({each.name: each for each in runs}, **{"gpu_budget": 4 * nodes, "scheduler": "slurm", **table})
        self.cluster = SimulatedCluster(table, Conditions(nodes, **{"start_seconds": 30, **(conditions or {})}))
        self.state = State(table, self.cluster.time)

    def go(self, ticks=1):
        for _ in range(ticks):
            tick(self.state, self.cluster, lambda: None)
            self.cluster.advance(30)
        return self

    def edit(self, *runs, **table):
        self.state.table = replace(self.state.table, runs={each.name: each for each in runs}, **table)

    def job(self, name):
        (job,) = (job for job in self.cluster.queue.values() if job.order.run.name == name)
        return job

    def listed_as(self, state, **more):
        listing = self.cluster.jobs
        self.cluster.jobs = lambda users: [job._replace(state=state, **more) for job in listing(users)]

    @property
    def submitted(self):
        return [order.run.name for order in self.cluster.submitted]

    @property
    def verdicts(self):
        return {name: entry.verdict for name, entry in self.state.entries.items()}

    def news(self, event):
        return [each.message for each in self.state.untold if each.event == event]


class Killed(BaseException):
    pass


@settings(max_examples=30)
@given(st.lists(st.integers(0, 9), max_size=25), st.integers())
def test_however_it_is_killed_no_run_is_submitted_twice_and_no_other_job_is_touched(tmp_path_factory, lives, seed):
    draw = random.Random(seed)
    runs = [run("a", 2), run("b", 2), run("c", parent="a"), run("d", 3, parent="b"), run("e", parent="c")]
    night, path = Night(*runs), Path(tmp_path_factory.getbasetemp(), "state.json")
    cluster, really_submit, in_flight, left = night.cluster, night.cluster.submit, [], [0]
    theirs = Order(run("a"), "a.0123456789-1", None, 0, [])
    cluster.queue["theirs"] = SimulatedJob("theirs", theirs, cluster.user, is_stuck=True)
    path.write_bytes(night.state.as_bytes())

    def may_die():
        left[0] -= 1
        if left[0] < 0:
            raise Killed

    def save():
        may_die()
        path.write_bytes(state.as_bytes())
        may_die()

    def submit(order):
        may_die()
        in_flight.append((cluster.user, order))  # the command outlives its caller, and lands a tick later
        may_die()
        if draw.random() < 0.2:
            raise NoAnswerError("timed out")
        return really_submit(in_flight.pop()[1])

    cluster.submit = submit
    for left[0] in [*lives, *[99] * 70]:
        late, in_flight[:], state = list(in_flight), [], read_state(path)
        cluster.user, cluster.answers = draw.choice(["first", "colleague"]), left[0] != 5
        with suppress(Killed):
            tick(state, cluster, save)
        for user, order in late:
            cluster.user = user
            really_submit(order)
        cluster.advance(30)
        assert sum(job.order.run.size for job in cluster.queue.values() if job.id != "theirs") <= 16
    finished = [name for name, folder in cluster.folders.items() if folder.state == "finished"]
    assert Counter(night.submitted) == Counter(finished)
    assert len(finished) == 5 or "failed" in {entry.verdict for entry in state.entries.values()}
    assert list(cluster.queue) == ["theirs"]


def test_a_fine_tune_is_submitted_at_the_first_tick_after_its_parent_ends():
    night = Night(run("base"), run("tuned", parent="base"))
    while night.cluster.folders["base"].state != "finished":
        assert night.go().submitted == ["base"]
    assert night.go().submitted == ["base", "tuned"]


def test_a_stream_of_small_runs_fills_the_gap_and_does_not_starve_a_large_one():
    small = [run(f"small{number}", takes=3000) for number in range(9)]
    night = Night(run("first", 2, priority=2), run("large", 4, priority=1), *small).go(2)
    assert not night.cluster.idle
    night.go(13)
    assert night.job("large").hosts
    assert night.cluster.folders["small0"].saved > 0
    assert (night.state.entry("small0").retries, night.verdicts["small0"]) == (0, None)


def test_a_silent_scheduler_is_not_an_empty_queue():
    night = Night(run("a", takes=9000), run("b", 4)).go(2)
    night.cluster.answers = False
    assert (night.go(50).submitted, len(night.news("warning"))) == (["a"], 1)


@pytest.mark.parametrize(("status", "words"), [(EXIT_BAD_INPUT, "bad input"), (EXIT_DIVERGED, "diverged")])
def test_bad_input_and_divergence_are_not_retried_until_the_row_is_edited(status, words):
    night = Night(run("a"), run("b", parent="a")).go(3)
    night.cluster.end(night.job("a"), status)
    assert night.go(20).submitted == ["a"]
    assert words in night.news("failed")[0]
    night.edit(run("a", configs=["mended"]), run("b", parent="a"))
    assert night.go(30).verdicts == {"a": "finished", "b": "finished"}


def test_a_run_that_keeps_crashing_moves_to_other_nodes_and_is_given_up_within_its_budget():
    night = Night(run("a"), nodes=8)
    for _ in range(40):
        if night.go().cluster.queue:
            night.cluster.end(night.job("a"), EXIT_FAILED)
    assert [len(order.avoid) for order in night.cluster.submitted] == [0, 1, 2, 3]
    assert "4 submissions in a row reached no new checkpoint" in night.news("failed")[0]


def test_the_runs_own_restarts_count_against_its_retries():
    night = Night(run("a")).go(3)
    seen, restarts = night.cluster.progress, [{"action": "restart", "step": 1, "message": "a crash"}] * 20
    night.cluster.progress = lambda name: replace(seen(name), status=replace(seen(name).status, interventions=restarts))
    night.cluster.end(night.job("a"), EXIT_FAILED)
    assert "restart.max_times (20) is spent" in night.go().news("failed")[0]


def test_a_node_that_failed_one_run_is_avoided_by_all_unless_too_few_are_left():
    night = Night(run("a", 2), run("b", 2, parent="a"), run("c", 4, parent="b"))
    night.cluster.broken = {"node0"}
    assert [order.avoid for order in night.go(40).cluster.submitted] == [[], ["node0"], []]


def test_a_users_stop_stands_and_a_time_limit_costs_no_retry():
    night = Night(run("a", takes=9000), run("b", takes=9000)).go(4)
    night.cluster.end(night.job("a"), EXIT_STOPPED, "user")
    night.cluster.end(night.job("b"), EXIT_STOPPED, "time_limit")
    assert (night.go(3).submitted, night.verdicts["a"], night.news("retry")) == (["a", "b", "b"], "cancelled", [])


def test_a_job_beside_free_nodes_is_resubmitted_up_to_the_cap_and_then_left():
    night = Night(run("a"), conditions={"stuck_share": 1}, max_resubmits=2)
    assert night.go(20).submitted == ["a"]
    assert (night.go(200).submitted, len(night.cluster.queue)) == (["a"] * 3, 1)
    assert "left to wait" in night.news("stuck")[-1]


def test_a_job_in_an_error_state_is_resubmitted_at_once_and_fails_past_the_cap():
    night = Night(run("a"), conditions={"stuck_share": 1}, max_resubmits=1)
    night.listed_as("error")
    assert (night.go(6).submitted, night.verdicts, night.cluster.queue) == (["a", "a"], {"a": "failed"}, {})


@pytest.mark.parametrize("why", ["the nodes are busy", "the idle ones have no GPUs", "a limit holds it"])
def test_ordinary_waiting_is_left_alone(why):
    night = Night(run("a", 2), conditions={"stuck_share": 1})
    if why == "the nodes are busy":
        night.cluster.idle = {"node0": None}
    elif why == "the idle ones have no GPUs":
        night.cluster.nodes = lambda: [Node("a", "idle", 0), Node("b", "idle", 0), Node("c", "busy", 4)]
    else:
        night.listed_as("held")
    assert night.go(100).submitted == ["a"]


def test_a_job_that_the_scheduler_keeps_on_a_dead_node_is_replaced():
    night = Night(run("a", takes=9000), stuck_after=60).go(3)
    dead = night.job("a")
    dead.computes_nan, night.cluster.folders["a"].state = True, "died"
    night.cluster.nodes = lambda: [Node("node0", "down"), Node("node1", "idle")]
    night.cluster.cancel = lambda ids: night.listed_as("ending")  # and so it stays
    assert (night.go(12).submitted, night.go(6).submitted) == (["a"], ["a", "a"])
    assert "lost its first node" in night.news("stuck")[0]


def test_a_job_that_turns_up_after_it_was_given_up_is_cancelled():
    night, lost = Night(run("a", takes=9000)), []
    really_submit = night.cluster.submit
    night.cluster.submit = lambda order: lost.append(order) or "1"
    night.go().cluster.submit = really_submit
    kept = night.go(8).job("a")
    really_submit(lost[0])
    assert night.go().job("a") is kept


@pytest.mark.parametrize(
    ("error", "tries", "verdict"),
    [
        (BarredError, 1, "failed"),
        (RefusedError, 4, "failed"),
        (NoAnswerError, 4, "failed"),
        (NoRoomError, 150, None),
        (BusyError, 38, None),
    ],
)
def test_a_full_queue_and_a_busy_scheduler_are_waited_out_and_a_refusal_is_not(error, tries, verdict):
    def refuse(order):
        asked.append(order)
        raise error("no")

    night, asked = Night(run("a")), []
    night.cluster.submit = refuse
    assert (night.go(150).verdicts, len(asked)) == ({"a": verdict}, tries)
    assert verdict or (len(night.news("warning")), night.state.entry("a").retries) == (1, 0)


def test_a_job_that_can_never_start_is_told_at_once_then_makes_way_and_an_edit_cures_it():
    night = Night(run("a", 4), run("b", 4), conditions={"stuck_share": 1})
    night.listed_as("barred", reason="PartitionTimeLimit", advice="Set a shorter walltime")
    assert night.go(2).news("warning") == ["of job 1 the queue says PartitionTimeLimit. Set a shorter walltime"]
    assert (night.go(6).submitted, len(night.cluster.queue), len(night.news("warning"))) == (["a", "b"], 1, 1)
    assert night.news("failed") == ["job 1 can never start (PartitionTimeLimit). Set a shorter walltime"]
    night.edit(replace(run("a", 4), walltime=60))
    assert night.go(2).submitted == ["a", "b", "a"]


@pytest.mark.parametrize("why", ["it is so for a moment", "nodes are down", "the reason may be left over"])
def test_a_job_that_only_looks_barred_is_left_alone(why):
    night = Night(run("a", 2), conditions={"stuck_share": 1})
    if why == "the reason may be left over":
        night.listed_as("held", reason="PartitionNodeLimit")
        night.go(2)
    night.listed_as("barred", reason="PartitionNodeLimit")
    if why == "nodes are down":
        night.cluster.nodes = lambda: [Node("a", "idle"), Node("b", "down")]
    elif why == "it is so for a moment":
        night.go(4).listed_as("held", reason="Priority")
    assert (night.go(50).submitted, night.verdicts) == (["a"], {"a": None})


@pytest.mark.parametrize(("is_bad", "verdict", "jobs"), [(True, "failed", 1), (False, None, 4)])
def test_a_new_submission_tells_whether_an_account_is_invalid(is_bad, verdict, jobs):
    def refuse(order):
        raise BarredError("Invalid account")

    night = Night(run("a"), conditions={"stuck_share": 1}, stuck_after=60).go()
    night.listed_as("doubtful")
    night.cluster.submit = refuse if is_bad else night.cluster.submit
    assert (night.go(50).verdicts, len(night.submitted), len(night.cluster.queue)) == ({"a": verdict}, jobs, not is_bad)


def test_a_listing_that_is_cut_short_once_neither_loses_nor_doubles_a_job():
    night = Night(run("a", 4, takes=9000), run("b"), gpu_budget=20).go(3)
    listing, night.cluster.jobs = night.cluster.jobs, lambda users: []
    night.go(2).cluster.jobs = listing
    assert (night.go(9).submitted, list(night.cluster.queue), night.news("retry")) == (["a", "b"], ["1", "2"], [])


def test_a_job_that_was_cancelled_in_the_queue_is_replaced():
    night = Night(run("a"), conditions={"stuck_share": 1}).go(2)
    night.cluster.queue.clear()
    assert night.go(5).submitted == ["a", "a"]


def test_all_has_stopped_with_checkpoints_before_the_end_and_a_later_end_goes_on():
    runs = [run("a", 4, takes=2000), run("b")]
    night = Night(*runs, lasts=1200).go(39)
    folder = night.cluster.folders["a"]
    assert (night.submitted, night.cluster.queue, folder.saved) == (["a"], {}, folder.step)
    assert night.cluster.submitted[0].walltime < 1200
    night.edit(*runs, lasts=9000)
    assert night.go(70).verdicts == {"a": "finished", "b": "finished"}


def test_nothing_is_submitted_before_the_start():
    night = Night(run("a"), start=600, lasts=1200)
    assert (night.go(20).submitted, night.go().submitted) == ([], ["a"])


def test_a_waiting_job_that_would_outlast_the_reservation_gets_a_shorter_one():
    night = Night(run("a"), lasts=3600, reservation="R1", conditions={"stuck_share": 1})
    night.listed_as("held")
    first, second = night.go(9).cluster.submitted
    assert (second.walltime < first.walltime, night.state.entry("a").resubmits) == (True, 0)


def test_edits_stop_what_was_removed_restart_what_was_changed_and_leave_the_rest():
    night = Night(*(run(name, takes=9000) for name in "abc")).go(4)
    night.edit(run("b", 2, takes=9000), replace(run("c", takes=9000), walltime=60, priority=9))
    assert night.go(3).submitted == ["a", "b", "c", "b"]
    assert sorted(len(job.hosts) for job in night.cluster.queue.values()) == [1, 2]
    assert night.cluster.folders["a"].saved > 0


def test_a_run_that_someone_started_by_hand_is_left_to_them():
    night = Night(run("a"), run("b", parent="a"))
    night.cluster.folders["a"].state = "running"
    assert night.go(5).submitted == []
    night.cluster.folders["a"].state = "finished"
    assert night.go().submitted == ["b"]


def test_a_folder_that_cannot_be_read_for_a_moment_delays_its_run_and_no_more():
    night = Night(run("a"))
    seen, night.cluster.progress = night.cluster.progress, lambda name: Progress(RunStatus(name, "unreadable"))
    assert night.go(3).submitted == []
    night.cluster.progress = seen
    assert night.go(20).verdicts == {"a": "finished"}


def test_a_row_that_was_mended_before_its_failure_was_seen_starts_again():
    night = Night(run("a")).go(3)
    night.cluster.end(night.job("a"), EXIT_BAD_INPUT)
    night.edit(run("a", configs=["mended"]))
    assert (night.go(20).verdicts, night.news("failed")) == ({"a": "finished"}, [])


def test_a_job_that_found_its_run_in_use_is_no_bad_input():
    held = Lease(Path("run/lease"), 0.01)
    with pytest.raises(InputError) as refusal:
        Lease(Path("run/lease"), 0.5)
    held.release()
    night = Night(run("a")).go(3)
    seen = night.cluster.progress
    night.cluster.progress = lambda name: replace(seen(name), last_error=str(refusal.value))
    night.cluster.end(night.job("a"), EXIT_BAD_INPUT)
    assert night.go(20).verdicts == {"a": "finished"}


def test_a_run_outlasts_an_hour_of_a_busy_hub():
    night = Night(run("a"))
    seen = night.cluster.progress
    night.cluster.progress = lambda name: replace(seen(name), last_error=f"cannot download it now: {HUB_IS_BUSY}")
    for _ in range(120):
        if night.go().cluster.queue:
            night.cluster.end(night.job("a"), EXIT_FAILED)
    assert 5 < len(night.submitted) < 10
    assert (night.go(40).verdicts, night.cluster.submitted[-1].avoid) == ({"a": "finished"}, [])


def test_a_job_that_begins_while_a_slow_scheduler_is_asked_is_not_given_up():
    night, in_flight = Night(run("a", takes=9000)), []
    cluster, really_submit, listed = night.cluster, night.cluster.submit, night.cluster.nodes
    cluster.submit = lambda order: in_flight.append(order) or "1"
    night.go().cluster.submit = really_submit

    def slow_nodes():
        while in_flight:
            really_submit(in_flight.pop())
            cluster.advance(110)
        return listed()

    cluster.nodes = slow_nodes
    assert (night.go(8).submitted, night.news("retry")) == (["a"], [])


def test_a_job_on_its_way_back_into_the_queue_is_not_replaced():
    night = Night(run("a", takes=9000), stuck_after=4).go(3)
    listing = night.cluster.jobs
    night.listed_as("ending")
    night.go(5).cluster.jobs = listing
    assert (night.go(5).submitted, night.news("retry")) == (["a"], [])


@pytest.mark.parametrize("listed_gpus", [4, None])
@pytest.mark.parametrize(("nodes", "submitted"), [(4, ["a", "b", "small"]), (5, ["a", "b", "c"])])
def test_in_a_reservation_a_bad_node_shrinks_the_budget_unless_another_is_spare(listed_gpus, nodes, submitted):
    runs = [run("a", 4), run("b", 2, takes=9000), run("c", 2, takes=9000), run("small", takes=9000)]
    night = Night(*runs, nodes=nodes, gpu_budget=16, reservation="R1", conditions={"listed_gpus": listed_gpus})
    night.cluster.broken = {"node0"}
    assert night.go(25).submitted == submitted
