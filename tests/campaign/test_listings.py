"""States that the test beds do not reach by themselves, in each scheduler's own words."""

from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pretrain.campaign.schedulers.listings import DIALECTS
from pretrain.campaign.schedulers.reasons import UNKNOWN
from pretrain.campaign.table import Table

TABLE = Table({}, site="slurm")
SLURM_REASONS = {
    ("queued", ""): """None|Resources|NodeDown|ReqNodeNotAvail, UnavailableNodes:node3
        Nodes required for job are DOWN, DRAINED or reserved for jobs in higher priority partitions""",
    ("held", ""): """Priority|Dependency|BeginTime|Reservation|Licenses|Prolog|Cleaning|PartitionDown|PartitionInactive
        ReqNodeNotAvail, Reserved for maintenance|ReqNodeNotAvail, May be reserved for other job|Constraints
        QOSMaxGRESPerUser|QOSMaxJobsPerUserLimit|MaxGRESPerAccount|MaxCpuRunMinsPerUser|AssocMaxJobsLimit|AssocGrpGRES
        AssocGrpCPURunMinutesLimit|QOSGrpGRESRunMinutes|QOSGrpNodeLimit|QOSTimeLimit|AssociationResourceLimit
        AccountingPolicy|BurstBufferStageIn|FedJobLock|MaxPoweredUpNodes|MpiPortsBusy|NvidiaImexChannels|FrontEndDown
        PowerNotAvail|NonZeroExitCode|RaisedSignal:15(Terminated)|TimeLimit|No suitable topology unit found""",
    ("held", "releases it"): "JobHeldUser|JobHeldAdmin",
    ("held", "allocation may be spent"): "AssocGrpBillingMinutes|QOSGrpCPUMinutesLimit|AssocGrpWallLimit",
    ("held", UNKNOWN): "SomethingNew|burst_buffer/lua: slurm_bb_setup: no pool",
    ("error", ""): """launch failed requeued held|launch failure limit exceeded requeued held|JobHoldMaxRequeue
        user env retrieval failed requeued held|job requeued in held state|BadConstraints|DependencyNeverSatisfied""",
    ("doubtful", "Check account"): "InvalidAccount|InvalidQOS",
    ("barred", "shorter walltime"): """PartitionTimeLimit|QOSMaxWallDurationPerJobLimit|QOSMaxGRESMinutesPerJob
        AssocMaxWallDurationPerJobLimit|AssocMaxCpuMinutesPerJobLimit""",
    ("barred", "Change its nodes"): """PartitionNodeLimit|PartitionConfig|QOSMaxGRESPerJob|AssocMaxNodePerJobLimit
        QOSMaxMemoryPerNode|QOSMinGRES|QOSMinCpuNotSatisfied|MaxMemPerLimit""",
    ("barred", "Check account"): """AccountNotAllowed|QOSNotAllowed
        uid 1000 not in group permitted to use this partition (gpu). groups allowed: lab""",
    ("barred", "Check reservation"): "ReservationDeleted|Reservation night was deleted|Reservation night is invalid",
}


def slurm_job(listed, others="1|RUNNING|None|other\n", **table):
    job, *_ = DIALECTS["slurm"].jobs(f"12|{listed}|a|b\n{others}", replace(TABLE, **table))
    assert (job.id, job.name) == ("12", "a|b")
    return job


@pytest.mark.parametrize(("state", "advice"), SLURM_REASONS)
def test_slurms_reasons(state, advice):
    for reason in SLURM_REASONS[state, advice].replace("\n        ", "|").split("|"):
        job = slurm_job(f"PENDING|{reason}")
        assert (job.reason, job.state, advice in job.advice, bool(job.advice)) == (reason, state, True, bool(advice))


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ("running", "RUNNING CONFIGURING RESIZING SIGNALING STOPPED SUSPENDED"),
        ("held", "REQUEUED REQUEUED_CRON REQUEUE_FED EXPEDITING"),
        ("error", "REQUEUE_HOLD SPECIAL_EXIT"),
        ("barred", "RESV_DEL_HOLD"),
        ("ending", "COMPLETING STAGE_OUT COMPLETED CANCELLED FAILED TIMEOUT NODE_FAIL PREEMPTED BOOT_FAIL DEADLINE"),
        ("ending", "OUT_OF_MEMORY REVOKED"),
    ],
)
def test_slurms_states(state, words):
    jobs = [slurm_job(f"{word}|None") for word in words.split()]
    assert {(job.state, job.advice == UNKNOWN) for job in jobs} == {(state, False)}


@pytest.mark.parametrize(
    ("listed", "table", "state"),
    [
        ("PENDING@short", {"site": "lab.sh"}, "barred"),
        ("PENDING", {"site": "lab.sh", "queue": "short"}, "barred"),
        ("PENDING@long,short", {}, "held"),
        ("PENDING", {"queue": "long,short"}, "held"),
        ("PENDING", {"site": "lab.sh"}, "held"),
    ],
)
def test_the_limit_of_one_partition_does_not_bar_a_job_that_may_have_another(listed, table, state):
    job = slurm_job(f"{listed}|PartitionTimeLimit", **table)
    assert (job.state, "shorter walltime" in job.advice) == (state, True)


def test_a_users_limit_that_no_other_job_uses_up_bars_the_job():
    assert slurm_job("PENDING|QOSMaxGRESPerUser", "1|PENDING|Priority|other").state == "barred"
    assert slurm_job("PENDING|MaxGRESPerAccount", "").state == "held"


@pytest.mark.parametrize(
    ("scheduler", "text", "word"),
    [
        ("slurm", "1|?|None|a", "?"),
        ("slurm", "1|NAPPING|None|a", "NAPPING"),
        ("pbs", "Job Id: 1\n    Job_Name = a\n    job_state = 0\n", "0"),
        ("sge", "<job_info><job_list><JB_job_number>1</JB_job_number><state>P</state></job_list></job_info>", "P"),
    ],
)
def test_a_job_in_an_unknown_state_may_be_training(scheduler, text, word):
    assert [job[2:] for job in DIALECTS[scheduler].jobs(text, TABLE)] == [("running", word, UNKNOWN)]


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
        ("H", "job held, provisioning failed to start", "error"),
        ("H", "Job held by root on Mon Mar  9 08:00:00 2031", "held"),
        ("Q", "Can Never Run: Insufficient amount of resource: ngpus (R: 16 A: 8 T: 8)", "barred"),
        ("Q", "Can Never Run: Not enough total nodes available", "barred"),
        ("Q", "Not Running: would exceed user me's limit on resource ngpus in complex", "held"),
        ("Q", "Not Running: Queue not started.", "held"),
        ("Q", "", "queued"),
        ("W", "", "held"),
        ("T", "", "held"),
        ("S", "Job run at Mon Mar 09 at 08:00 on (node1:ncpus=1)", "running"),
        ("E", "", "ending"),
        ("F", "", "ending"),
    ],
)
def test_pbs_jobs_whose_lines_are_wrapped(letter, comment, state):
    text = f"Job Id: 3.head\n    Job_Name = a-long\n\t-name\n    job_state = {letter}\n    comment = {comment}\n\n"
    jobs = list(DIALECTS["pbs"].jobs(text * 2, TABLE))
    assert [job[:3] for job in jobs] == [("3.head", "a-long-name", state)] * 2
    assert jobs[0].advice != UNKNOWN


def test_grid_engines_jobs():
    states = {"qw": "queued", "Rq": "queued", "hqw": "held", "Eqw": "error", "Rr": "running", "dr": "ending"}
    states |= {"hRq": "held", "hr": "running", "t": "running", "s": "running", "hS": "running", "x": "ending"}
    text = "".join(f"<job_list><JB_job_number>1</JB_job_number><state>{each}</state></job_list>" for each in states)
    assert [job.state for job in DIALECTS["sge"].jobs(f"<job_info>{text}</job_info>", TABLE)] == [*states.values()]


def test_a_pbs_jobs_variables_may_hold_lines_of_any_kind():
    function = "() {\n\nmodule\n    job_state = F\n}"
    text = f"Job Id: 3[].head\n    Job_Name = a\n    job_state = R\n    Variable_List = BASH_FUNC_f%%={function}\n\n"
    assert list(DIALECTS["pbs"].jobs(text * 2, TABLE)) == [("3[].head", "a", "running", "", "")] * 2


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
        list(DIALECTS[scheduler].jobs(text, TABLE))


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
    assert ("8", "ours", "running") in [job[:3] for job in dialect.jobs(text, TABLE)]
    cut = text[: data.draw(st.integers(0, len(text)))]
    for parse, asked in zip(dialect, (TABLE, False), strict=True):
        with suppress(ValueError):
            list(parse(cut, asked))
