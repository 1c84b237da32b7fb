"""Takes note, once, of what a run and its jobs did about trouble by themselves."""

from pretrain.campaign.nodes import short_name
from pretrain.campaign.state import State
from pretrain.campaign.world import Progress


def pass_on_news(state: State, name: str, progress: Progress, now: float) -> None:
    entry, jobs = state.entry(name), progress.jobs
    for done in progress.status.interventions[entry.interventions_told :]:
        what = f"{done['action'].replace('_', ' ')} at step {done['step']:,}: {done['message']}"
        state.tell(now, "intervention", name, what)
    entry.interventions_told = len(progress.status.interventions)
    if submission := entry.submission:
        for job in jobs[max(submission.records_before, entry.jobs_told - 1) :]:  # the last may have found more since
            for host, why in job.bad_nodes.items():
                if short_name(host) not in state.bad_nodes:
                    state.bad_nodes[short_name(host)] = now
                    state.tell(now, "bad_node", name, f"{host} failed: {why}")
        for job in jobs[max(submission.records_before, entry.jobs_told - 1) : -1]:
            state.tell(now, "continued", name, f"{job.outcome or f'it died on {job.hosts[0]}'}; a new job went on")
    entry.jobs_told = len(jobs)
