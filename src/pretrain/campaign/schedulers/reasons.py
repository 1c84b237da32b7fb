"""What the schedulers mean by their reasons for a waiting job, and by their errors at a submission.

The words are those of Slurm 17.11 to 26.05, OpenPBS and Grid Engine 8.1. In each table the first match counts.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from pretrain.campaign.schedulers.interface import BarredError, BusyError, JobState, NoRoomError
from pretrain.errors import RunError

UNKNOWN = "pretrain does not know what that means, so the job is left alone"
HUB_IS_BUSY = "the hub is busy or failing"
"""How `models/formats/hub.py` tells of trouble that may pass."""
PASSING = f"{HUB_IS_BUSY}|No space left on device|Disk quota exceeded"

_SHORTER = "Set a shorter walltime, since a run goes on from job to job, or another queue"
_SMALLER = "Change its nodes, gpus, cores, memory_gb or walltime, or the queue"
_ACCOUNT = "Check account and queue"
_RESERVATION = "Check reservation"
_RELEASE = "It waits until someone releases it"
_TOP_UP = "The account's allocation may be spent. Ask the site, or shorten the walltime"


class Meaning(NamedTuple):
    state: JobState
    advice: str = ""


_SLURM = (
    ("requeued.(held|in)|JobHoldMaxRequeue|BadConstraints|NeverSatisfied|BurstBufferOperation", Meaning("error")),
    ("PartitionTimeLimit|MaxWallDurationPerJob|MinutesPerJob", Meaning("barred", _SHORTER)),
    (r"Partition(NodeLimit|Config)|Max\w+Per(Job|Node)|QOSMin|MaxMemPerLimit", Meaning("barred", _SMALLER)),
    ("(Account|QOS)NotAllowed|not in group permitted", Meaning("barred", _ACCOUNT)),
    (r"Reservation(Deleted|Invalid| \S+ (was deleted|is invalid))", Meaning("barred", _RESERVATION)),
    # A controller that lacks its accounting database says so of good jobs too. sbatch refuses a truly bad one.
    ("Invalid(Account|QOS)", Meaning("doubtful", _ACCOUNT)),
    ("JobHeld", Meaning("held", _RELEASE)),
    (r"Grp(\w+(?<!Run)Minutes|Wall)|QOSUsageThreshold", Meaning("held", _TOP_UP)),
    ("^(None|Resources|WaitingForScheduling|NodeDown|Nodes required|ReqNodeNotAvail(?!.*eserved))", Meaning("queued")),
    # Limits that other jobs use up.
    (r"^(Assoc|QOS|Max)\w*(Grp|Per(User|Account)|Limit$)|AccountingPolicy|JobArrayTaskLimit", Meaning("held")),
    (
        "^(Priority|Dependency|BeginTime|Reservation|ReqNodeNotAvail|Partition(Down|Inactive)|Licenses|Constraints"
        "|Prolog|Cleaning|SchedDefer|FedJobLock|BurstBuffer|Block|FrontEndDown|Power|MaxPoweredUp|MpiPorts|NvidiaImex)"
        "|topology|Required nodes lack",
        Meaning("held"),
    ),
    # Why it ended, before it was requeued.
    (
        "^((System|JobLaunch)Failure|NonZeroExitCode|RaisedSignal|(Time|Inactive)Limit|OutOfMemory|DeadLine)",
        Meaning("held"),
    ),
)
_PBS = (
    ("too many failed attempts|job held.*failed to start", Meaning("error")),
    ("^Can Never Run", Meaning("barred", _SMALLER)),
    ("^Job held by", Meaning("held", _RELEASE)),
    ("^$|Insufficient amount of resource|Not enough free nodes", Meaning("queued")),  # not of a queue's resource
    ("^(Not Running|Job run|Job was sent)", Meaning("held")),
)
_OWN_LIMIT = re.compile(r"^(QOS)?Max(?!Submit)\w+PerUser|would exceed (user \S+|per-user) limit on resource")
_SUBMISSIONS: Sequence[tuple[str, type[RunError], str]] = (
    # Slurm
    (r"Max(Submit|JobCount)|GrpSubmitJobs|job queue full|submissions disabled", NoRoomError, ""),
    ("partition not available|Partition in DOWN|reservation not usable now|due to maintenance", NoRoomError, ""),
    ("Required node not available|nodes are busy|ports are in use|Licenses currently", NoRoomError, ""),
    ("time limit is invalid|MaxWallDurationPerJob|MinutesPerJob", BarredError, _SHORTER),
    (r"Grp(\w+(?<!Run)Minutes|Wall)|QOS usage threshold", BarredError, _TOP_UP),
    (r"error: (Assoc|QOS)?(Max|Min|Grp)[A-Z]\w+", BarredError, _SMALLER),  # the job alone is beyond that limit
    ("(node|partition) configuration (is )?not available|More processors requested", BarredError, _SMALLER),
    (r"(count|\(gres\)|feature) specification|Memory required by task", BarredError, _SMALLER),
    ("Invalid (account|qos|partition)|No partition specified|not permitted to use this", BarredError, _ACCOUNT),
    ("requested reservation|Requested reservation is invalid", BarredError, _RESERVATION),
    ("Unable to (contact slurm controller|connect to database)|timed out|Zero Bytes|Rate limit", BusyError, ""),
    ("standby mode|Communication (connection|shutdown)|Message (send|receive) failure|I/O error writ", BusyError, ""),
    # PBS
    ("Maximum number of jobs|would exceed .*limit|Queue is not enabled", NoRoomError, ""),
    ("violates queue and/or server resource limits|Unknown resource|limit exceeds allowable", BarredError, _SMALLER),
    ("Unknown queue|Access to queue is denied|No default queue|Invalid Account|Bad GID", BarredError, _ACCOUNT),
    ("cannot connect to server|No free connections|connection table full|Server shutting down", BusyError, ""),
    ("End of File|Premature end of message|Failed to save job", BusyError, ""),
    # Grid Engine
    ("jobs are allowed per|JSV temporarily rejected", NoRoomError, ""),
    ("no suitable queues|unknown resource|parallel environment .* does not exist", BarredError, _SMALLER),
    ("requests unknown queue|job rejected: .*project", BarredError, _ACCOUNT),
    ("job duration (is longer|exceeds)", BarredError, "Set end to that of the reservation"),
    ("advance reservation .* is (invalid|no longer)", BarredError, _RESERVATION),
    ("unable to (send message|contact)|failed receiving gdi|commlib error|was rejected .* be written", BusyError, ""),
    # Any
    (f"temporarily (unable|unavailable|disabled)|Connection (refused|reset)|{PASSING}", BusyError, ""),
)


def slurm_meaning(reason: str, is_alone: bool) -> Meaning:
    """`is_alone` if the user has no job whose end would make room below a limit of their own."""
    if is_alone and _OWN_LIMIT.search(reason):
        return Meaning("barred", f"No other job of yours runs, so this one may be too large. {_SMALLER}")
    return _meaning(_SLURM, reason)


def pbs_meaning(comment: str) -> Meaning:
    return _meaning(_PBS, comment)


def _meaning(table: Sequence[tuple[str, Meaning]], words: str) -> Meaning:
    return next((meaning for pattern, meaning in table if re.search(pattern, words)), Meaning("held", UNKNOWN))


def submission_error(complaint: str, summary: str, is_alone: bool) -> RunError | None:
    """None if the words are not known. `is_alone` if the user has no job at all."""
    if is_alone and _OWN_LIMIT.search(complaint):
        return BarredError(f"{summary}. {_SMALLER}")
    for pattern, kind, advice in _SUBMISSIONS:
        if re.search(pattern, complaint):
            return kind(f"{summary.rstrip('.')}. {advice}" if advice else summary)
    return None
