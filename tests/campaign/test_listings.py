"""States that the test beds do not reach by themselves, in each scheduler's own words."""

import pytest

from pretrain.campaign.listings import DIALECTS


@pytest.mark.parametrize(
    ("listed", "state"),
    [
        ("PENDING|Resources", "queued"),
        ("PENDING|ReqNodeNotAvail, UnavailableNodes:node3", "queued"),
        ("PENDING|ReqNodeNotAvail, Reserved for maintenance", "held"),
        ("PENDING|Priority", "held"),
        ("PENDING|QOSMaxGRESPerUser", "held"),
        ("PENDING|JobHeldUser", "held"),
        ("PENDING|launch failed requeued held", "error"),
        ("REQUEUE_HOLD|job requeued in held state", "error"),
        ("SUSPENDED|None", "running"),
        ("COMPLETING|None", "ending"),
    ],
)
def test_slurms_jobs(listed, state):
    (job,) = DIALECTS["slurm"].jobs(f"12|{listed}|a|b\n", False)
    assert (job.id, job.name, job.state) == ("12", "a|b", state)


@pytest.mark.parametrize(("in_reservation", "reserved"), [(False, "busy"), (True, "idle")])
def test_slurms_nodes(in_reservation, reserved):
    words = ["idle", "idle*", "mixed", "drained", "planned", "reserved"]
    text = "".join(f"n|{word}|gpu:a100:2(S:0),gpu:2\n" for word in words)
    nodes = list(DIALECTS["slurm"].nodes(text, in_reservation))
    assert [node.state for node in nodes] == ["idle", "down", "busy", "down", "busy", reserved]
    assert nodes[0].gpus == 4


@pytest.mark.parametrize(
    ("letter", "comment", "state"),
    [
        ("Q", "Not Running: Not enough free nodes available", "queued"),
        ("Q", "Not Running: Job would conflict with reservation or top job", "held"),
        ("H", "job held, too many failed attempts to run", "error"),
        ("H", "", "held"),
    ],
)
def test_pbs_jobs_whose_lines_are_wrapped(letter, comment, state):
    text = f"Job Id: 3.head\n    Job_Name = a-long\n\t-name\n    job_state = {letter}\n    comment = {comment}\n\n"
    assert [job[:3] for job in DIALECTS["pbs"].jobs(text * 2, False)] == [("3.head", "a-long-name", state)] * 2


def test_grid_engines_jobs():
    states = {"qw": "queued", "Rq": "queued", "hqw": "held", "Eqw": "error", "Rr": "running", "dr": "ending"}
    text = "".join(f"<job_list><state>{letters}</state></job_list>" for letters in states)
    assert [job.state for job in DIALECTS["sge"].jobs(f"<job_info>{text}</job_info>", False)] == [*states.values()]


@pytest.mark.parametrize(
    ("scheduler", "text"), [("sge", ""), ("sge", "<job_info>"), ("sge", "<error/>"), ("pbs", "Connection refused")]
)
def test_nonsense_is_not_an_empty_queue(scheduler, text):
    with pytest.raises(ValueError, match=r"."):
        list(DIALECTS[scheduler].jobs(text, False))
