"""States that the test beds do not reach by themselves, in each scheduler's own words."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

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
        ("STAGE_OUT|None", "ending"),
    ],
)
def test_slurms_jobs(listed, state):
    (job,) = DIALECTS["slurm"].jobs(f"12|{listed}|a|b\n", False)
    assert (job.id, job.name, job.state) == ("12", "a|b", state)


@pytest.mark.parametrize(("in_reservation", "reserved"), [(False, "busy"), (True, "idle")])
def test_slurms_nodes(in_reservation, reserved):
    words = ["idle", "idle*", "mixed", "drained", "planned", "blocked", "reserved"]
    text = "".join(f"n|{word}|gpu:a100:2(S:0,1),shard:my_gpu:8,gpumem:9G,gpu:1g.5gb:no_consume:2\n" for word in words)
    nodes = list(DIALECTS["slurm"].nodes(text, in_reservation))
    assert [node.state for node in nodes] == ["idle", "down", "busy", "down", "busy", "busy", reserved]
    assert nodes[0].gpus == 4


@pytest.mark.parametrize(
    ("letter", "comment", "state"),
    [
        ("Q", "Not Running: Not enough free nodes available", "queued"),
        ("Q", "Not Running: Job would conflict with reservation or top job", "held"),
        ("H", "job held, too many failed attempts to run", "error"),
        ("Q", "Not Running: Insufficient amount of queue resource: ngpus", "held"),
        ("H", "", "held"),
    ],
)
def test_pbs_jobs_whose_lines_are_wrapped(letter, comment, state):
    text = f"Job Id: 3.head\n    Job_Name = a-long\n\t-name\n    job_state = {letter}\n    comment = {comment}\n\n"
    assert [job[:3] for job in DIALECTS["pbs"].jobs(text * 2, False)] == [("3.head", "a-long-name", state)] * 2


def test_grid_engines_jobs():
    states = {"qw": "queued", "Rq": "queued", "hqw": "held", "Eqw": "error", "Rr": "running", "dr": "ending"}
    text = "".join(f"<job_list><JB_job_number>1</JB_job_number><state>{each}</state></job_list>" for each in states)
    assert [job.state for job in DIALECTS["sge"].jobs(f"<job_info>{text}</job_info>", False)] == [*states.values()]


def test_a_pbs_jobs_variables_may_hold_lines_of_any_kind():
    function = "() {\n\nmodule\n    job_state = F\n}"
    text = f"Job Id: 3[].head\n    Job_Name = a\n    job_state = R\n    Variable_List = BASH_FUNC_f%%={function}\n\n"
    assert list(DIALECTS["pbs"].jobs(text * 2, False)) == [("3[].head", "a", "running", "")] * 2


def test_pbs_hosts_are_put_together_from_their_vnodes():
    vnodes = {
        "a": "free\n     resources_available.ngpus = @a[0]",
        "a[0]": "free\n     resources_available.ngpus = 2",
        "a[1]": "free\n     jobs = 1.head/0\n     resources_available.ngpus = 2",
        "b": "maintenance",
        "c": "provisioning",
        "d": "free",
    }
    text = "".join(f"{name}\n     state = {rest}\n\n" for name, rest in vnodes.items())
    expected = [("a", "busy", 4), ("b", "down", 0), ("c", "busy", 0), ("d", "idle", 0)]
    assert list(DIALECTS["pbs"].nodes(text, False)) == expected


@pytest.mark.parametrize(
    ("scheduler", "text"),
    [
        *((scheduler, "Connection refused") for scheduler in ("slurm", "pbs", "sge")),
        *(("sge", text) for text in ("", "<job_info>", "<error/>", "<job_info><job_list/></job_info>")),
        ("slurm", "|||"),
        ("pbs", "Job Id: 1.head\n    job_state = R\n"),
    ],
)
def test_nonsense_is_not_an_empty_queue(scheduler, text):
    with pytest.raises(ValueError, match=r"."):
        list(DIALECTS[scheduler].jobs(text, False))


LISTINGS = {
    "slurm": "CLUSTER: a\n7|RUNNING|None|{}\n8|RUNNING|None|ours\n",
    "pbs": "Job Id: 7\n    Job_Name = a\n    job_state = R\n    Variable_List = X={}\n\n"
    "Job Id: 8\n    Job_Name = ours\n    job_state = R\n\n",
    "sge": "<?xml version='1.0'?><job_info><job_list><JB_job_number>7</JB_job_number><JB_name>{}</JB_name></job_list>"
    "<job_list><JB_job_number>8</JB_job_number><JB_name>ours</JB_name><state>r</state></job_list></job_info>",
}
ODD_TEXT = st.text("a1 |=:\n\t\r\x01\x0c\x1c\u2028é")


@given(st.sampled_from(sorted(LISTINGS)), ODD_TEXT, st.sampled_from(["", "Down on Monday | see the wiki\n"]), st.data())
def test_no_notice_and_no_other_job_hides_ours_and_a_cut_listing_does_not_crash(scheduler, odd, notice, data):
    text, dialect = notice + LISTINGS[scheduler].format(odd), DIALECTS[scheduler]
    assert ("8", "ours", "running") in [job[:3] for job in dialect.jobs(text, False)]
    cut = text[: data.draw(st.integers(0, len(text)))]
    for parse in dialect:
        with suppress(ValueError):
            list(parse(cut, False))
