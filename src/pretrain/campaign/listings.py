"""Reads each scheduler's listing of jobs and of nodes. `list_jobs` and `list_nodes` in launch/lib/ print them.

A listing that is not understood raises ValueError, and so never passes for an empty one.
"""

import re
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from pretrain.campaign.world import Job, JobState, Node

_SLURM_ERRORS = re.compile(r"launch.failed|requeued.in.held|BadConstraints|NeverSatisfied|JobHoldMaxRequeue", re.I)
_SLURM_FOR_NODES = re.compile(
    r"None|Resources|WaitingForScheduling|NodeDown|Nodes required|ReqNodeNotAvail(?!.*eserved)"
)


def _slurm_jobs(text: str, in_reservation: bool) -> Iterator[Job]:
    for line in text.splitlines():
        if "|" not in line:  # the rest of another job's name
            continue
        job_id, word, reason, name = line.split("|", 3)
        state: JobState = "running"
        if word == "COMPLETING":
            state = "ending"
        elif word == "SPECIAL_EXIT" or (word in ("PENDING", "REQUEUE_HOLD") and _SLURM_ERRORS.search(reason)):
            state = "error"
        elif word == "PENDING":
            # Elsewhere, idle nodes beside a job of low priority are being kept for someone's larger one.
            state = "queued" if _SLURM_FOR_NODES.match(reason) or (in_reservation and reason == "Priority") else "held"
        elif word.startswith(("REQUEUE", "RESV_DEL")):
            state = "held"
        yield Job(job_id, name, state, reason)


def _slurm_nodes(text: str, in_reservation: bool) -> Iterator[Node]:
    for line in text.splitlines():
        name, word, resources = line.split("|")
        gpus = sum(map(int, re.findall(r"gpu(?::[^:,(]+)?:(\d+)", resources)))
        is_idle = word.rstrip("~") == "idle" or (in_reservation and word in ("reserved", "maint"))
        is_busy = (
            word.startswith(("alloc", "mix", "comp", "draining", "planned", "idle", "reserved")) and "*" not in word
        )
        yield _node(name, is_idle, not (is_idle or is_busy), gpus)


def _pbs_records(text: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Not its JSON, which released versions get wrong."""
    for block in re.split(r"\n\n(?=\S)", text.replace("\n\t", "").strip()):
        if block:
            yield block.partition("\n")[0], dict(re.findall(r"(?m)^ +(\S+) = (.*)$", block))


def _pbs_jobs(text: str, in_reservation: bool) -> Iterator[Job]:
    for head, job in _pbs_records(text):
        letter, comment = job.get("job_state"), job.get("comment", "")
        if not (head.startswith("Job Id: ") and letter):
            raise ValueError(head)
        state: JobState = "running" if letter in "RSUB" else "ending" if letter == "E" else "held"
        if letter in "HQ" and re.search("too many failed attempts|Can Never Run", comment):
            state = "error"
        elif letter == "Q" and (not comment or re.search("Insufficient amount|Not enough free nodes", comment)):
            state = "queued"
        yield Job(head.removeprefix("Job Id: "), job.get("Job_Name", ""), state, comment)


def _pbs_nodes(text: str, in_reservation: bool) -> Iterator[Node]:
    for name, node in _pbs_records(text):
        is_down = bool(re.search("down|offline|unknown|stale", node.get("state", "unknown"), re.I))
        is_ours = in_reservation or not ("resv" in node or "queue" in node)
        yield _node(name, is_ours and "jobs" not in node, is_down, int(node.get("resources_available.ngpus", 0)))


def _xml(text: str) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise ValueError(error) from None


def _sge_jobs(text: str, in_reservation: bool) -> Iterator[Job]:
    if (root := _xml(text)).tag != "job_info":
        raise ValueError(root.tag)
    meanings: dict[str, JobState] = {"d": "ending", "E": "error", "r": "running", "t": "running", "h": "held"}
    for job in root.iter("job_list"):
        letters = job.findtext("state", "")
        state = next((state for letter, state in meanings.items() if letter in letters), None)
        state = state or ("queued" if "q" in letters else "running")
        yield Job(job.findtext("JB_job_number", ""), job.findtext("JB_name", ""), state, letters)


def _sge_nodes(text: str, in_reservation: bool) -> Iterator[Node]:
    hosts: dict[str, list[ElementTree.Element]] = {}
    for queue in _xml(text).iter("Queue-List"):
        hosts.setdefault(queue.findtext("name", "").partition("@")[2], []).append(queue)
    for name, queues in hosts.items():
        is_down = all(set(queue.findtext("state", "")) & set("udDEco") for queue in queues)
        is_used = any(queue.findtext("slots_used") != "0" or queue.findtext("state") for queue in queues)
        has_gpus = any(queue.find("resource[@name='gpu']") is not None for queue in queues)
        is_reserved = any(queue.findtext("slots_resv", "0") != "0" for queue in queues)
        yield _node(name, not is_used and is_reserved == in_reservation, is_down, None if has_gpus else 0)


def _local_jobs(text: str, in_reservation: bool) -> Iterator[Job]:
    for pid, name in map(str.split, text.splitlines()):
        yield Job(pid, name, "running")


def _node(name: str, is_idle: bool, is_down: bool, gpus: int | None) -> Node:
    state: Literal["idle", "busy", "down"] = "down" if is_down else "idle" if is_idle else "busy"
    return Node(name, state, gpus)


class Dialect(NamedTuple):
    jobs: Callable[[str, bool], Iterator[Job]]
    nodes: Callable[[str, bool], Iterator[Node]] | None


DIALECTS = {
    "slurm": Dialect(_slurm_jobs, _slurm_nodes),
    "pbs": Dialect(_pbs_jobs, _pbs_nodes),
    "sge": Dialect(_sge_jobs, _sge_nodes),
    "local": Dialect(_local_jobs, None),
}
