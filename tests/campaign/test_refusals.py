"""What `sbatch` and `qsub` say when they submit nothing, in their own words."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from pretrain.campaign.schedulers.interface import (
    BarredError,
    BusyError,
    NoAnswerError,
    NoRoomError,
    Order,
    RefusedError,
)
from pretrain.campaign.schedulers.shell import Answer
from pretrain.campaign.schedulers.site import SiteCluster
from pretrain.campaign.table import CampaignPaths, Run, Table
from pretrain.errors import RunError


def sbatch(*causes):
    return [f"sbatch: error: Batch job submission failed: {cause}" for cause in causes]


def policy(*reasons):
    (last,) = sbatch("Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)")
    return [f"sbatch: error: {reason}\n{last}" for reason in reasons]


def grid_engine(*causes):
    return [f"Unable to run job: {cause}\nExiting." for cause in causes]


COMPLAINTS = {
    NoRoomError: [
        *policy("AssocGrpSubmitJobsLimit", "QOSGrpSubmitJobsLimit", "AssocMaxSubmitJobLimit"),
        *policy("QOSMaxSubmitJobPerUserLimit", "MaxSubmitJobsPerAccount"),
        *sbatch("MaxJobCount limit reached", "System submissions disabled", "Requested reservation not usable now"),
        *sbatch("Required partition not available (inactive or drain)"),
        "qsub: Maximum number of jobs already in queue",
        "qsub: Maximum number of jobs for user me already in complex",
        "qsub: Maximum number of jobs in 'Q' state for group lab already in queue gpu",
        "qsub: would exceed queue gpu's per-user limit",
        "qsub: would exceed per-user limit on resource ngpus in complex",
        "qsub: Queue is not enabled",
        *grid_engine("job rejected: only 1 jobs are allowed per user (current job count: 1)"),
        *grid_engine("job rejected: only 100 jobs are allowed per cluster"),
    ],
    BusyError: [
        *sbatch("Socket timed out on send/recv operation", "Unable to contact slurm controller (connect failure)"),
        *sbatch("Zero Bytes were transmitted or received", "Resource temporarily unavailable"),
        *sbatch("Slurm backup controller in standby mode", "Rate limit exceeded, please retry later"),
        *sbatch("I/O error writing script/environment to file"),
        "Connection refused\nqsub: cannot connect to server head (errno=15010)",
        "qsub: Request not allowed: Server shutting down",
        "qsub: Server connection table full",
        "qsub: End of File",
        *grid_engine('unable to send message to qmaster using port 6444 on host "head": got send error'),
        *grid_engine("failed receiving gdi request response for mid=1 (got syncron message receive timeout error)."),
        "mktemp: failed to create file: No space left on device",
    ],
    BarredError: [
        *policy("QOSMaxWallDurationPerJobLimit", "AssocMaxWallDurationPerJobLimit", "QOSMaxGRESPerUser", "QOSMinGRES"),
        *policy("AssocGrpBillingMinutes", "MaxNodePerAccount"),
        *sbatch("Requested time limit is invalid (missing or exceeds some limit)", "Invalid qos specification"),
        *sbatch("Invalid account or account/partition combination specified", "Invalid partition name specified"),
        *sbatch("Requested node configuration is not available", "Node count specification invalid"),
        *sbatch("Requested reservation is invalid", "Access denied to requested reservation"),
        *sbatch("User's group not permitted to use this partition", "Invalid feature specification"),
        "sbatch: error: Invalid generic resource (gres) specification",
        "qsub: Job violates queue and/or server resource limits",
        "qsub: Unknown queue",
        "qsub: Access to queue is denied",
        *grid_engine("error: no suitable queues", 'Job was rejected because job requests unknown queue "gpu".'),
        *grid_engine('job rejected: the requested project "lab" does not exist.'),
        *grid_engine("the job duration exceeds the end time of the advance reservation id 1"),
    ],
    NoAnswerError: ["sbatch: error: the site's filter dislikes it"],
}


def error_of(complaint, status=1, scheduler="slurm", listing=None):
    Path("t.yaml").touch()
    answers = {"submit": Answer(status, "", complaint), "jobs": Answer(0, listing, "")}
    shell = SimpleNamespace(run=lambda seconds, errand, *words: answers[errand])
    cluster = SiteCluster(CampaignPaths("t.yaml"), Table({}, scheduler=scheduler), shell, "me", {})
    if listing is not None:
        cluster.jobs(["me"])
    with pytest.raises(RunError) as caught:
        cluster.submit(Order(Run("a"), "a", 60, 60, []))
    return caught.value


@pytest.mark.parametrize("kind", COMPLAINTS)
def test_each_complaint_is_told_apart_and_passed_on(kind):
    for complaint in COMPLAINTS[kind]:
        error = error_of(complaint)
        assert (type(error), complaint.splitlines()[0].rstrip(".") in str(error)) == (kind, True), complaint


def test_a_command_that_was_still_trying_may_have_submitted():
    assert type(error_of("sbatch: error: Slurm job queue full, sleeping and retrying", 124)) is BusyError


def test_a_status_says_what_unknown_words_do_not():
    assert type(error_of("Unable to run job: our own filter is tired", 25, "sge")) is NoRoomError
    assert type(error_of("error: there is no config smoek", 2)) is RefusedError


def test_a_users_limit_that_no_other_job_uses_up_bars_the_job():
    complaint = "qsub: would exceed user me's limit on resource ngpus in queue gpu"
    assert type(error_of(complaint, scheduler="pbs", listing="")) is BarredError
