"""What the state of the nodes means for a campaign: how much room there is, what to avoid, and which job is stuck."""

from collections.abc import Collection, Sequence

from pretrain.campaign.table import Run, Table
from pretrain.campaign.world import Job, Node, Progress

AVOID_SECONDS = 12 * 3600
"""Nodes get repaired, and each job checks its own anyway."""


def short_name(host: str) -> str:
    return host.partition(".")[0]


def gpus_to_be_had(nodes: Sequence[Node], bad: Collection[str], table: Table, running: int) -> int:
    """In a reservation. A bad node counts while a job holds it, since that job's size counts too."""
    idle = [node for node in nodes if node.state == "idle" and short_name(node.name) not in bad]
    if any(node.gpus for node in nodes):
        return sum(node.gpus or 0 for node in (*idle, *(node for node in nodes if node.state == "busy")))
    # Grid Engine lists neither GPUs nor a reservation's own nodes. But the bad ones are ours, and so are the idle ones.
    each = max(run.gpus for run in table.runs.values())
    lost = sum(node.state != "busy" and short_name(node.name) in bad for node in nodes)
    return max(table.gpu_budget - lost * each, running + len(idle) * each)


def nodes_to_avoid(run: Run, nodes: Sequence[Node], bad: Collection[str], suspects: Collection[str]) -> list[str]:
    """Never so many that the job would wait for ever."""
    up = [node for node in nodes if node.state != "down" and _suits(node, run)]
    for unwanted in ({*bad, *suspects}, bad):
        if sum(short_name(node.name) not in unwanted for node in up) >= run.nodes:
            return [node.name for node in nodes if short_name(node.name) in unwanted]
    return []


def why_stuck(job: Job, run: Run, progress: Progress, nodes: Sequence[Node], bad: Collection[str]) -> str | None:
    if job.state == "error":
        return f"job {job.id} is in an error state ({job.reason})"
    if job.state == "doubtful":
        return f"job {job.id} may never start ({job.reason})"
    if job.state == "barred":
        suited = [node for node in nodes if _suits(node, run)]
        awaits_repair = sum(node.state != "down" for node in suited) < run.nodes <= len(suited)
        is_of_nodes = job.reason in ("PartitionNodeLimit", "PartitionConfig")  # Slurm may say so of nodes that are down
        return None if awaits_repair and is_of_nodes else f"job {job.id} can never start ({job.reason}). {job.advice}"
    if job.state == "queued":
        idle = sum(node.state == "idle" and short_name(node.name) not in bad and _suits(node, run) for node in nodes)
        return f"job {job.id} waits beside free nodes" if idle >= run.nodes else None
    if job.state == "running" and progress.status.state == "died" and progress.jobs and not progress.jobs[-1].ended:
        first = short_name(progress.jobs[-1].hosts[0])  # Grid Engine waits for it to come back
        if any(node.state == "down" and short_name(node.name) == first for node in nodes):
            return f"job {job.id} has lost its first node, {first}"
    return None


def _suits(node: Node, run: Run) -> bool:
    return node.gpus is None or node.gpus >= run.gpus
