"""The lab's table on 1,088 nodes with its failures: the real ticks under a simulated clock, beside a person.

python -m benchmarks.campaign_night [SEEDS]

As in the lab's reservation, 103 nodes are broken, unknown to the scheduler, and run lengths are the file's `takes`. The
rest are guesses. A job takes 3 minutes to start, and saves every 15. One job in ten sticks in the queue. There is a
crash every 1,500 node-hours, and half of them end the job. Three in four large runs overflow once, and go on at 95% of
their speed. The person plans exactly as the campaign does, for 5 minutes in every 30, which flatters them: the lab kept
90% of its GPUs busy. With the lab's own trainer every crash ends the job, and after an overflow a run computes NaN
until the person next looks, then goes on at 62.5% of its speed.
"""

import random
import sys
from collections import Counter
from dataclasses import replace
from statistics import mean

from benchmarks.campaign_cluster import Conditions, SimulatedCluster
from pretrain.campaign.file_reader import read_table
from pretrain.campaign.state import State
from pretrain.campaign.table import CampaignPaths, Site, Table
from pretrain.campaign.tick import tick
from pretrain.errors import EXIT_FAILED
from pretrain.settings.configs import SHIPPED_CONFIGS

STEP_SECONDS = 30
LOOK_EVERY, LOOK_FOR = 1800, 300
THAT_DAY = Conditions(nodes=1088, broken_nodes=103, node_hours_per_crash=1500, stuck_share=0.1)
THEIR_TRAINER = {"cures_overflow": False, "speed_after_overflow": 0.625, "crash_ends_job": 1.0}
DRIVERS: dict[str, tuple[bool, dict]] = {
    "campaign": (False, {}),
    "campaign, on Grid Engine": (False, {"listed_gpus": None}),
    "person": (True, {}),
    "person, the lab's trainer": (True, THEIR_TRAINER),
}
OVERFLOW_SHARE = 0.75


def lab_table() -> Table:
    paths = CampaignPaths(SHIPPED_CONFIGS / "campaigns/lab.yaml")
    return read_table(paths, paths.read_file(), lambda _: Site("sge", 4)).table


def without_rehearsal(table: Table) -> Table:
    """What the 24 hours held."""
    runs = {name: run for name, run in table.runs.items() if run.owner != "rehearsal" or "384px" in name}
    return replace(table, runs={n: run if run.parent in runs else replace(run, parent=None) for n, run in runs.items()})


def night(table: Table, is_person: bool, changes: dict, seed: int) -> dict[str, float]:
    draw = random.Random(seed)
    large = [name for name in table.runs if not name.startswith(("tiny", "study"))]
    overflowing = frozenset(name for name in large if draw.random() < OVERFLOW_SHARE)
    cluster = SimulatedCluster(table, replace(THAT_DAY, overflowing=overflowing, **changes), seed)
    # A person sees within one look that a job does not start.
    state = State(replace(table, stuck_after=120) if is_person else table, cluster.time)
    healthy, totals = THAT_DAY.nodes - THAT_DAY.broken_nodes, Counter[str]()
    while cluster.time < table.stops_at(state.began):
        if not is_person or cluster.time % LOOK_EVERY < LOOK_FOR:
            for job in [job for job in cluster.queue.values() if job.computes_nan]:
                cluster.end(job, EXIT_FAILED)
            tick(state, cluster, lambda: None)
        cluster.advance(STEP_SECONDS)
        idle, ready = len(cluster.idle.keys() - cluster.broken), cluster.ready()
        fillable = 0
        for nodes in sorted((run.nodes for run in ready), reverse=True):
            fillable += nodes * (fillable + nodes <= idle)
        totals.update(busy=healthy - idle, fillable=fillable, all=healthy)
        totals.update(busy_with_backlog=(healthy - idle) * bool(ready), with_backlog=healthy * bool(ready))
    cluster.advance(STEP_SECONDS)
    return {
        "use, a run fits": 100 * totals["busy"] / (totals["busy"] + totals["fillable"]),
        "use, a run waits": 100 * totals["busy_with_backlog"] / totals["with_backlog"],
        "use, all night": 100 * totals["busy"] / totals["all"],
        "goodput": 100 * cluster.kept / cluster.allocated,
        "finished": sum(folder.state == "finished" for folder in cluster.folders.values()),
        "made way": sum("makes way" in news.message for news in state.untold),
        **{name: cluster.troubles[name] for name in ("overflows", "crashes", "stuck jobs")},
    }


def main(seeds: int = 5) -> None:
    whole = lab_table()
    for title, table in {"the 24 hours": without_rehearsal(whole), "with the rehearsal": whole}.items():
        print(f"\n{title}: {len(table.runs)} runs; mean (range) of {seeds} seeds; use and goodput in percent")
        for driver, (is_person, changes) in DRIVERS.items():
            nights = [night(table, is_person, changes, seed) for seed in range(seeds)]
            print(f"  {driver}")
            for name in nights[0]:
                figures = [each[name] for each in nights]
                print(f"    {name:18}{mean(figures):6.1f} ({min(figures):.1f} to {max(figures):.1f})", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
