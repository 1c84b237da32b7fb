"""One tick of a campaign: look, decide, write the decisions down, and only then act on them.

So a kill at any instant loses nothing: the next tick finds each decision, and sees in the queue what came of it.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable

from pretrain.campaign.planner import Claim, Plan, gpus_to_be_had, nodes_to_avoid, plan
from pretrain.campaign.review import Review
from pretrain.campaign.schedulers.interface import (
    BarredError,
    BusyError,
    Cluster,
    Job,
    NoAnswerError,
    NoRoomError,
    Order,
    Progress,
    RefusedError,
)
from pretrain.campaign.state import State, Submission
from pretrain.campaign.timing import timing_of
from pretrain.errors import RunError, counted

_SHORTEST_JOB_SECONDS = 30
_STOP_SECONDS = 180
"""For a run to save and stop by itself, before its job is cancelled."""
_AVOID_SECONDS = 12 * 3600
"""Nodes get repaired, and each job checks its own anyway."""
_LONGEST_NAME = 60


def tick(
    state: State, cluster: Cluster, save: Callable[[], None], may_submit: bool = True, look_again: bool = False
) -> None:
    """Finished runs are read only if their parent is read, or to `look_again`, as after an edit."""
    asked = cluster.now()
    # The queue before the folders: a run that ends in between must not pass for dead.
    if (jobs := _own_jobs(state, cluster)) is None:
        save()
        return
    review = Review(state, cluster, cluster.nodes(), asked)
    state.polled = review.now
    state.bad_nodes = {host: found for host, found in state.bad_nodes.items() if review.now - found < _AVOID_SECONDS}
    names: dict[str, None] = {}
    for name, run in state.table.runs.items():
        if look_again or state.entry(name).verdict != "finished" or run.parent in names:
            names[name] = None
    seen = {name: cluster.progress(name) for name in dict.fromkeys([*names, *state.submissions])}
    for name, run in reversed(state.table.runs.items()):  # an edit to a config may have lengthened a finished parent
        if run.parent and run.parent not in seen and name in seen and seen[name].outdated:
            seen[run.parent] = cluster.progress(run.parent)
    for name, progress in seen.items():
        submission = state.entry(name).submission
        review.of(name, jobs[submission.serial] if submission else [], progress)
    decided = _plan(review, seen) if may_submit and is_open(state, review.now) else Plan()
    for name, other in decided.make_way.items():
        review.dismiss(name, "stop", f"it makes way for {other}")
    save()
    _remove_jobs(review, jobs, seen)
    if may_submit and is_open(state, review.now):
        _set_aside_outdated(review, seen)
    for claim in decided.start:
        if not (is_open(state, cluster.now()) and _submit(review, claim, seen[claim.name], save)):
            break
    save()


def is_open(state: State, now: float) -> bool:
    """Whether a job that is submitted now has time to train."""
    return (state.table.start or 0) <= now <= state.table.stops_at(state.began) - _SHORTEST_JOB_SECONDS


def _own_jobs(state: State, cluster: Cluster) -> dict[int, list[Job]] | None:
    """By serial. None if the scheduler does not answer, which is not an empty queue."""
    try:
        listed = cluster.jobs(sorted({cluster.user, *(each.user for each in state.submissions.values())}))
    except NoAnswerError as error:
        if not state.silence:
            state.warn(cluster.now(), f"the scheduler does not answer, so the campaign waits: {error}")
        state.silence = str(error)
        return None
    state.silence, own = None, defaultdict(list)
    for job in listed:
        if mark := re.search(rf"\.{state.token}-(\d+)$", job.name):
            own[int(mark[1])].append(job)
    return own


def _plan(review: Review, seen: dict[str, Progress]) -> Plan:
    state, table = review.state, review.table
    ranks = {name: (-run.priority, at) for at, (name, run) in enumerate(table.runs.items())}
    holding: list[Claim] = []
    ready: list[Claim] = []
    for name, progress in seen.items():
        entry, run, rank = state.entry(name), table.runs.get(name), ranks.get(name, (0, 0))
        if submission := entry.submission:
            is_leaving = submission.leaving_since is not None or entry.verdict is not None
            holding.append(Claim(rank, name, submission.size, submission.fills_gap, is_leaving))
            # So that a run that gets a new job does not lose its place to later ones.
            if run and is_leaving and not (entry.verdict or submission.fills_gap):
                holding[-1] = Claim(rank, name, submission.size)
        elif _is_due(state, name) and run and not progress.outdated:
            # A live run without a job of ours was started by hand, or its lease has yet to expire.
            must_wait = progress.is_live or review.now < entry.not_before or progress.status.state == "unreadable"
            (holding if must_wait else ready).append(Claim(rank, name, run.size))
    room = None
    if table.reservation and table.unit == "GPU":
        running = sum(each.size for each in state.submissions.values() if each.job_state == "running")
        room = gpus_to_be_had(review.nodes, state.bad_nodes, table, running)
    # A run for which too many nodes are down may still wait in the queue.
    room = max([room or table.gpu_budget, *(each.size for each in ready if not holding)])
    return plan(min(table.gpu_budget, room), holding, ready)


def _is_due(state: State, name: str) -> bool:
    run, entry = state.table.runs.get(name), state.entry(name)
    has_weights = run and (run.parent is None or state.entry(run.parent).verdict == "finished")
    return bool(has_weights and not (entry.verdict or entry.submission))


def _set_aside_outdated(review: Review, seen: dict[str, Progress]) -> None:
    """Only once its parent has finished again. Until then the row may be set back, and nothing is lost."""
    for name, progress in seen.items():
        if progress.outdated and not progress.is_live and _is_due(review.state, name):
            try:
                review.cluster.set_aside(name)
                review.state.entry(name).start_afresh(restarts=0)
                review.state.entry(name).incident = "made again, from its parent's new weights"
            except OSError as error:
                review.conclude(name, "failed", f"its outdated folder cannot be moved: {error.strerror}. Move it away")


def _remove_jobs(review: Review, jobs: dict[int, list[Job]], seen: dict[str, Progress]) -> None:
    """A run that trains is asked to stop, which leaves it all the time that a checkpoint takes."""
    state, unwanted = review.state, []
    owners = {submission.serial: (name, submission) for name, submission in state.submissions.items()}
    for serial, own in jobs.items():
        name, submission = owners.get(serial, ("", None))
        for job in own:
            if job.state == "ending" or (submission and submission.leaving_since is None):
                continue
            is_early = submission and review.now - (submission.leaving_since or 0) < _STOP_SECONDS
            if is_early and job.state == "running" and seen[name].is_live:
                review.cluster.ask_to_stop(name)
            else:  # also a job that turned up after it had been given up for lost
                unwanted.append(job.id)
    try:
        if unwanted:
            review.cluster.cancel(unwanted)
        state.cancel_problem = None
    except NoAnswerError as error:
        if state.cancel_problem != str(error):
            state.warn(review.now, f"cannot cancel {', '.join(unwanted)} yet: {error}")
        state.cancel_problem = str(error)


def _submit(review: Review, claim: Claim, progress: Progress, save: Callable[[], None]) -> bool:
    """False if the scheduler is in no state for more."""
    state, table, cluster = review.state, review.table, review.cluster
    run, entry = table.runs[claim.name], state.entry(claim.name)
    now, stop_at = cluster.now(), table.stops_at(state.began)
    # Half of the margin is for the job to end in, and half for it to start late in a reservation.
    walltime: float | None = min(run.walltime or math.inf, stop_at + table.stop_before / 2 - now)
    walltime = None if walltime == math.inf or table.scheduler == "local" else walltime
    is_timed = stop_at < math.inf and cluster.is_timed(run)
    timing = timing_of(table, run, state.began, now, progress.status.finish_by) if is_timed else None
    state.serial += 1
    submission = entry.submission = Submission(
        serial=state.serial,
        time=now,
        user=cluster.user,
        host=cluster.host,
        size=run.size,
        walltime=walltime,
        work=run.work,
        request=table.request(run),
        records_before=len(progress.jobs),
        step_before=progress.saved_step,
        fills_gap=claim.fills_gap,
        finish_by=timing.finish_by if timing else None,
    )
    try:
        save()
    except RunError:
        entry.submission = None  # it need not be waited for
        raise
    avoid = nodes_to_avoid(run, review.nodes, state.bad_nodes, entry.suspects)
    job_name = f"{run.name[:_LONGEST_NAME]}.{state.token}-{submission.serial}"
    try:
        submission.job_id = cluster.submit(Order(run, job_name, walltime, stop_at, avoid, submission.finish_by))
    except NoRoomError as error:
        entry.submission, why = None, f"the site takes no more jobs for now: {error}"
        if not state.submissions:  # so nothing trains
            state.warn_once(now, run.name, why)
        entry.incident = why
        return False
    except BarredError as error:
        entry.submission = None
        review.conclude(run.name, "failed", f"it cannot be submitted: {error}")
    except RefusedError as error:
        submission.refusal = f"it cannot be submitted: {error}"
        review.close(run.name, progress)
    except NoAnswerError as error:
        submission.refusal = None if isinstance(error, BusyError) else f"it was not submitted: {error}"
        state.warn_once(now, run.name, f"its submission failed, unless the job turns up: {error}")
        return False
    else:
        where = f"job {submission.job_id}, {counted(run.size, table.unit)}" + ", out of turn" * claim.fills_gap
        state.tell(now, "submitted", run.name, where + f"; {timing}" * bool(timing))
    return True
