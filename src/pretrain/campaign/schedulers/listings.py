"""Reads each scheduler's listing of jobs and of nodes. `list_jobs` and `list_nodes` in launch/lib/ print them.

A listing that is not understood raises ValueError, and so never passes for an empty one.
"""

import re
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from pretrain.campaign.schedulers.interface import Job, JobState, Node
from pretrain.campaign.schedulers.reasons import UNKNOWN, Meaning, pbs_meaning, slurm_meaning
from pretrain.campaign.table import Table

_SLURM_JOB = re.compile(r"(\d[^|\s]*)\|([A-Z_?]+)(?:@([^|]*))?\|([^|]*)\|(.*)")
_SLURM_GPUS = re.compile(r"(?:^|,)gpu(?::[^:,(]+)*:(\d{1,9})\b")
_SLURM_RUNNING = ("RUNNING", "CONFIGURING", "RESIZING", "SIGNALING", "STOPPED", "SUSPENDED")
_SLURM_ENDING = re.compile(
    "COMPLET(ING|ED)|STAGE_OUT|CANCELLED|FAILED|TIMEOUT|(NODE|BOOT)_FAIL|PREEMPTED|DEADLINE|OUT_OF_MEMORY|REVOKED"
)
_SLURM_BUSY = ("alloc", "mix", "comp", "draining", "planned", "blocked", "idle", "reserved")
_PBS_DOWN = re.compile("down|offline|unknown|stale|unresolvable|maintenance", re.I)


def _slurm_lines(text: str) -> list[str]:
    """With several clusters in SLURM_CLUSTERS, each has a heading."""
    return [line for line in text.split("\n") if line.strip() and not line.startswith("CLUSTER: ")]


def _slurm_jobs(text: str, table: Table) -> Iterator[Job]:
    lines = _slurm_lines(text)
    # Other lines are a site's notice, or the rest of a name that has a line break.
    listed = [found.groups() for line in lines if (found := _SLURM_JOB.fullmatch(line))]
    if lines and not listed:
        raise ValueError(lines[0])
    is_alone = all(word == "PENDING" for _, word, *_ in listed)
    for job_id, word, partitions, reason, name in listed:
        meaning = slurm_meaning("ReservationDeleted" if word == "RESV_DEL_HOLD" else reason, is_alone)
        if word in _SLURM_RUNNING or _SLURM_ENDING.fullmatch(word):
            meaning = Meaning("running" if word in _SLURM_RUNNING else "ending")
        elif word in ("SPECIAL_EXIT", "REQUEUE_HOLD"):
            meaning = Meaning("error")
        elif word.startswith(("REQUEUE", "EXPEDITING")):
            meaning = Meaning("held")
        elif word not in ("PENDING", "RESV_DEL_HOLD"):  # it may be training
            meaning, reason = Meaning("running", UNKNOWN), word
        elif reason == "Priority" and table.reservation:
            # Elsewhere, idle nodes beside a job of low priority are being kept for someone's larger one.
            meaning = Meaning("queued")
        elif word == "PENDING" and meaning.state == "barred" and _may_have_other_partitions(partitions, table):
            meaning = Meaning("held", f"Unless another of its partitions takes it, it never starts. {meaning.advice}")
        yield Job(job_id, name, meaning.state, reason, meaning.advice)


def _may_have_other_partitions(listed: str | None, table: Table) -> bool:
    """Slurm gives the reason of only one. An older launch/ does not list them, and a site's file may name several."""
    partitions = listed or table.queue
    return "," in partitions if partitions else table.site != "slurm"


def _slurm_nodes(text: str, in_reservation: bool) -> Iterator[Node]:
    for line in _slurm_lines(text):
        name, word, resources = line.split("|")
        is_idle = word.rstrip("~") == "idle" or (in_reservation and word in ("reserved", "maint"))
        is_busy = word.startswith(_SLURM_BUSY) and "*" not in word
        yield _node(name, is_idle, not (is_idle or is_busy), sum(map(int, _SLURM_GPUS.findall(resources))))


def _pbs_records(text: str, head: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Not its JSON, which released versions get wrong. After `qsub -V` a value may have lines of any kind."""
    notice, *parts = re.split(rf"(?m)^{head}(\S+)\n(?= +\S+ = )", text.replace("\n\t", ""))
    if notice.strip() and not parts:
        raise ValueError(notice)
    for name, body in zip(parts[::2], parts[1::2], strict=True):
        yield name, dict(reversed(re.findall(r"(?m)^ +(\S+) = (.*)$", body)))


def _pbs_jobs(text: str, table: Table) -> Iterator[Job]:
    for job_id, job in _pbs_records(text, "Job Id: "):
        letter, comment = job.get("job_state", ""), job.get("comment", "")
        if len(letter) != 1 or "Job_Name" not in job:
            raise ValueError(job_id)
        meaning = pbs_meaning(comment)
        if letter in "RSUBEFX":
            meaning = Meaning("running" if letter in "RSUB" else "ending")
        elif letter not in "QHWTM":  # it may be training
            meaning, comment = Meaning("running", UNKNOWN), letter
        elif letter != "Q" and meaning.state in ("queued", "barred"):  # the comment is from before
            meaning = Meaning("held")
        yield Job(job_id, job["Job_Name"], meaning.state, comment, meaning.advice)


def _pbs_nodes(text: str, in_reservation: bool) -> Iterator[Node]:
    hosts: dict[str, list[dict[str, str]]] = {}
    for name, vnode in _pbs_records(text, ""):
        hosts.setdefault(name.partition("[")[0], []).append(vnode)  # the cgroups hook may add node1[0] and node1[1]
    for name, vnodes in hosts.items():
        states = ",".join(vnode.get("state", "unknown") for vnode in vnodes)
        is_ours = in_reservation or not any("resv" in vnode or "queue" in vnode for vnode in vnodes)
        is_used = any("jobs" in vnode for vnode in vnodes) or re.search("busy|provisioning", states)
        counts = [vnode.get("resources_available.ngpus", "0") for vnode in vnodes]
        gpus = sum(int(count) for count in counts if count.isdecimal())  # @NAME points to another vnode's
        yield _node(name, is_ours and not is_used, bool(_PBS_DOWN.search(states)), gpus)


def _xml(text: str) -> ElementTree.Element:
    try:
        # A site's notice may come first, and qstat copies control characters that XML forbids.
        return ElementTree.fromstring(re.sub(r"\A[^<]+|[\0-\x08\x0b\x0c\x0e-\x1f]", "", text))
    except ElementTree.ParseError as error:
        raise ValueError(error) from None


def _sge_jobs(text: str, table: Table) -> Iterator[Job]:
    if (root := _xml(text)).tag != "job_info":
        raise ValueError(root.tag)
    meanings: dict[str, JobState] = {"[dxz]": "ending", "E": "error", "[rtsST]": "running", "h": "held", "q": "queued"}
    for job in root.iter("job_list"):
        letters = job.findtext("state", "")
        state = next((state for pattern, state in meanings.items() if re.search(pattern, letters)), None)
        if not (job_id := job.findtext("JB_job_number")):
            raise ValueError("a job has no number")
        yield Job(job_id, job.findtext("JB_name", ""), state or "running", letters, "" if state else UNKNOWN)


def _sge_nodes(text: str, in_reservation: bool) -> Iterator[Node]:
    hosts: dict[str, list[ElementTree.Element]] = {}
    for queue in _xml(text).iter("Queue-List"):
        hosts.setdefault(queue.findtext("name", "").partition("@")[2], []).append(queue)
    for name, queues in hosts.items():
        is_down = all(set(queue.findtext("state", "")) & set("udDEco") for queue in queues)
        is_used = any(queue.findtext("slots_used") != "0" or queue.findtext("state") for queue in queues)
        has_gpus = any(queue.find("resource") is not None for queue in queues)  # no other is asked for
        is_reserved = any(queue.findtext("slots_resv", "0") != "0" for queue in queues)
        yield _node(name, not is_used and is_reserved == in_reservation, is_down, None if has_gpus else 0)


def _local_jobs(text: str, table: Table) -> Iterator[Job]:
    for pid, name in map(str.split, text.splitlines()):
        yield Job(pid, name, "running")


def _node(name: str, is_idle: bool, is_down: bool, gpus: int | None) -> Node:
    state: Literal["idle", "busy", "down"] = "down" if is_down else "idle" if is_idle else "busy"
    return Node(name, state, gpus)


class Dialect(NamedTuple):
    jobs: Callable[[str, Table], Iterator[Job]]
    nodes: Callable[[str, bool], Iterator[Node]] | None


DIALECTS = {
    "slurm": Dialect(_slurm_jobs, _slurm_nodes),
    "pbs": Dialect(_pbs_jobs, _pbs_nodes),
    "sge": Dialect(_sge_jobs, _sge_nodes),
    "local": Dialect(_local_jobs, None),
}
