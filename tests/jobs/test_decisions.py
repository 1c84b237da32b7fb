import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pretrain.host.accelerator import data_sheet_tflops, is_supported
from pretrain.jobs import decisions
from pretrain.jobs.decisions import Blame
from pretrain.jobs.records import JobRecord
from pretrain.recovery.verdicts import Account, Verdict, silent_end
from pretrain.settings.schema import JobSettings


def why_not(first_steps, step, **settings):
    jobs = [JobRecord("slurm", "1", "1", ["a"], first, 0.0) for first in first_steps]
    return decisions.why_not_continue(jobs, step, JobSettings(**settings))


def test_a_submission_continues_up_to_a_cap_and_while_it_makes_progress():
    assert why_not([], 0) is why_not([0], 0) is why_not([0, 0, 5], 5) is why_not([0, 9], 4) is None
    assert "2 jobs in a row" in why_not([0, 5, 5], 5)
    assert "max_jobs" in why_not([0, 5], 9, max_jobs=2)


@given(st.integers(3, 40), st.data())
def test_the_ring_finds_the_one_node_that_is_cut_off(count, data):
    hosts = [f"n{number}" for number in range(count)]
    bad, rounds = data.draw(st.sampled_from(hosts)), decisions.ring_rounds(hosts)
    for pairs in rounds:
        assert len({host for pair in pairs for host in pair}) == 2 * len(pairs)
    assert decisions.cut_off_nodes(hosts, {pair: True for pairs in rounds for pair in pairs}) == []
    assert decisions.cut_off_nodes(hosts, {pair: bad not in pair for pairs in rounds for pair in pairs}) == [bad]


def test_of_two_nodes_that_cannot_meet_the_first_trains():
    assert decisions.cut_off_nodes(["a", "b"], {("a", "b"): False}) == ["b"]
    assert decisions.cut_off_nodes(["a"], {}) == []


def test_a_slow_gpu_is_judged_against_its_like():
    gpus = {"a": [("H100", 700)], "b": [("H100", 690), ("H100", 200)], "c": [("V100", 90)], "d": []}
    assert decisions.lagging_nodes(gpus).keys() == {"b", "d"}
    assert decisions.lagging_nodes({"a": [], "b": []}) == {}


def test_a_slow_network_card_is_told_from_its_neighbours():
    speeds = {("a", "b"): [20, 21], ("b", "c"): [19, 2], ("c", "d"): [20, 2], ("d", "a"): [22, 20]}
    assert decisions.slow_links(speeds) == {"c": "GPU 1 makes 2 GB/s, where others make 21"}
    assert decisions.slow_links({}) == decisions.slow_links({("a", "b"): [0.1]}) == {}


def rounds_until_dropped(*verdicts, hosts="abc", has_spare=False):
    """Each node of two ranks gives the same verdict in each round."""
    blame, accounts = Blame(), [Account([each], 2, True) for each in verdicts]
    drops = (list(blame.nodes_to_drop(hosts, accounts, has_spare)) for _ in range(9))
    return next(((count, dropped) for count, dropped in enumerate(drops, 1) if dropped), None)


def test_a_node_is_dropped_when_the_fault_is_its_own_and_recurs():
    bystander = Verdict("lost_peer")
    assert rounds_until_dropped(*[Verdict("refusal", 3, ranks=[3])] * 3) == (1, ["b"])
    assert rounds_until_dropped(bystander, bystander, Verdict("device_error", ranks=[4])) == (2, ["c"])
    assert rounds_until_dropped(Verdict("unconnected", ranks=[2, 3]), Verdict("unconnected")) == (2, ["b"])
    assert rounds_until_dropped(silent_end("rank 0", -signal.SIGABRT), Verdict("exception", ranks=[2])) == (3, ["b"])
    assert rounds_until_dropped(Verdict("hang", lead=9, ranks=[0]), Verdict("hang", lead=8, ranks=[2])) == (3, ["b"])
    assert rounds_until_dropped(Verdict("exception", ranks=[0]), hosts="a", has_spare=True) == (3, ["a"])


def test_a_node_is_cleared_when_its_exception_follows_the_run_to_another():
    def drops(hosts):
        bug = Verdict("exception", summary=f"rank 0 on {hosts[0]} failed with KeyError: 'x'", ranks=[0])
        return [list(blame.nodes_to_drop(hosts, [Account([bug], 1, True)], False)) for _ in range(3)]

    blame = Blame()
    assert (drops("abc"), blame.cleared) == ([[], [], ["a"]], set())
    assert (drops("bc"), blame.cleared) == ([[], [], []], {"a"})


def test_no_node_is_dropped_for_what_is_the_runs_own_fault():
    for kind in ("exception", "hang"):
        assert rounds_until_dropped(Verdict(kind, ranks=[0]), Verdict(kind, ranks=[2])) is None
    assert rounds_until_dropped(Verdict("refusal", 3), Verdict("refusal", 3)) is None
    assert rounds_until_dropped(Verdict("out_of_host_memory"), Verdict("lost_peer")) is None
    assert rounds_until_dropped(Verdict("exception", ranks=[0]), hosts="a") is None


def test_a_node_that_failed_before_is_the_first_to_be_a_spare():
    assert decisions.nodes_that_train(["a", "b", "c"], 3, {"a"}, spares=1) == ["b", "c"]
    assert decisions.nodes_that_train(["a", "b"], 3, {"a"}, spares=1) == ["b", "a"]


@pytest.mark.parametrize(
    ("statuses", "lost", "stopped_by", "expected"),
    [
        ([0, 0], [], None, ("end", 0)),
        ([0], ["b"], None, ("again", 75)),
        ([1, 3], [], None, ("end", 3)),
        ([1, 2], [], None, ("end", 2)),
        ([1, 1], [], None, ("end", 1)),
        ([75, 75], [], "user", ("end", 75)),
        ([75, 75], [], "time_limit", ("new_job", 75)),
        ([75, 75], [], "crash", ("again", 75)),
        ([], ["a"], None, ("again", 75)),
    ],
)
def test_what_follows_a_round(statuses, lost, stopped_by, expected):
    assert decisions.after_round(dict(zip("ab", statuses, strict=False)), lost, stopped_by)[:2] == expected


def test_only_a_whole_gpu_of_a_known_kind_is_held_to_its_data_sheet():
    names = ("NVIDIA A100-SXM4-40GB", "NVIDIA RTX A1000", "NVIDIA A100-SXM4-40GB MIG 1g.5gb", "NVIDIA H100 PCIe")
    assert list(map(data_sheet_tflops, names)) == [312, None, None, 756]


def test_which_gpus_a_build_of_torch_supports():
    cuda_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
    assert [is_supported(each, cuda_13) for each in ((7, 0), (7, 5), (8, 9), (10, 3), (13, 0))] == [0, 1, 1, 1, 1]
    assert not is_supported((10, 0), ["sm_60", "sm_70", "sm_90"])
