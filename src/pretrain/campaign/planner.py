"""Shares out the budget and the nodes: by rank, with smaller runs in the gaps.

Backfilling by forecast needs run times that nobody has, and leaves GPUs idle when in doubt. But every run here can
stop with a checkpoint. So any run may fill a gap, and it makes way as soon as that lets the run that it passed start.
A large run thus waits no longer than if the gap had stood empty, but for one stop.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pretrain.campaign.schedulers.interface import Node
from pretrain.campaign.table import Run, Table


class Claim(NamedTuple):
    rank: tuple[int, int]
    """Lower goes first."""
    name: str
    size: int
    fills_gap: bool = False
    is_leaving: bool = False


@dataclass
class Plan:
    start: list[Claim] = field(default_factory=list)
    make_way: dict[str, str] = field(default_factory=dict)
    """Each run that is to stop, and for which."""


def plan(budget: int, holding: Sequence[Claim], ready: Sequence[Claim]) -> Plan:
    made, is_gap = Plan(), False
    free = budget - sum(each.size for each in holding)
    coming = sum(each.size for each in holding if each.is_leaving)
    fillers = sorted(each for each in holding if each.fills_gap and not each.is_leaving)
    for claim in sorted(ready):
        if claim.size <= free:
            made.start.append(claim._replace(fills_gap=is_gap))
            free -= claim.size
        elif not is_gap:
            leaving = _enough([each for each in fillers if each.rank > claim.rank], claim.size - free - coming)
            if leaving is None:
                is_gap = True
                continue
            made.make_way |= {each.name: claim.name for each in leaving}
            fillers = [each for each in fillers if each not in leaving]
            coming += sum(each.size for each in leaving) - claim.size
            free, coming = free + min(coming, 0), max(coming, 0)  # what is free now is kept for it
    return made


def _enough(fillers: list[Claim], needed: int) -> list[Claim] | None:
    """The last in rank that free this much, and none that could stay. None if all of them would not do."""
    spare = sum(each.size for each in fillers) - needed
    if spare < 0:
        return None
    chosen = []
    for each in fillers:
        if each.size <= spare:
            spare -= each.size
        else:
            chosen.append(each)
    return chosen


def gpus_to_be_had(nodes: Sequence[Node], bad: Collection[str], table: Table, running: int) -> int:
    """In a reservation. A bad node counts while a job holds it, since that job's size counts too."""
    idle = [node for node in nodes if node.state == "idle" and node.short_name not in bad]
    if any(node.gpus for node in nodes):
        return sum(node.gpus or 0 for node in (*idle, *(node for node in nodes if node.state == "busy")))
    # Grid Engine lists neither GPUs nor a reservation's own nodes. But the bad ones are ours, and so are the idle ones.
    each = max(run.gpus for run in table.runs.values())
    lost = sum(node.state != "busy" and node.short_name in bad for node in nodes)
    return max(table.gpu_budget - lost * each, running + len(idle) * each)


def nodes_to_avoid(run: Run, nodes: Sequence[Node], bad: Collection[str], suspects: Collection[str]) -> list[str]:
    """Never so many that the job would wait for ever."""
    up = [node for node in nodes if node.state != "down" and node.suits(run)]
    for unwanted in ({*bad, *suspects}, bad):
        if sum(node.short_name not in unwanted for node in up) >= run.nodes:
            return [node.name for node in nodes if node.short_name in unwanted]
    return []
