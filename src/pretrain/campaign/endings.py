"""Decides what follows when a run that is not finished has no job left."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from pretrain.campaign.reasons import HUB_IS_BUSY
from pretrain.campaign.state import Entry, Submission
from pretrain.campaign.world import Progress
from pretrain.errors import EXIT_BAD_INPUT, EXIT_DIVERGED, EXIT_FAILED, EXIT_STOPPED, counted
from pretrain.jobs.records import USER_STOPPED
from pretrain.settings.recovery import RestartSettings

_IN_USE = " is in use by process "
"""How a run's lease refuses a second job. It has the status of bad input, but it passes."""


class Ending(NamedTuple):
    what: Literal["continue", "retry", "later", "failed", "cancelled"]
    """`later` is a retry after trouble elsewhere, which takes time to pass."""
    why: str
    suspects: Sequence[str] = ()


def ending_of(submission: Submission, progress: Progress) -> Ending:
    """Only the job records of this submission count, since the result may be an earlier one's."""
    status, records = progress.status, progress.jobs[submission.records_before :]
    last = records[-1] if records else None
    if last and last.status == EXIT_DIVERGED:
        return Ending("failed", f"it diverged: {status.reason or last.outcome}")
    if last and last.status == EXIT_BAD_INPUT and not last.bad_nodes:  # else the node may lack a mount
        if _IN_USE in (progress.last_error or ""):
            return Ending("retry", "another process was training it")
        return Ending("failed", f"bad input: {progress.last_error or last.outcome}")
    if submission.leaving_since is not None:
        return Ending("continue", "the campaign stopped it")
    if last is None and not (submission.job_id or submission.refusal):
        return Ending("continue", "the scheduler was busy, or the campaign was killed before it asked")
    if last is None:
        return Ending(
            "retry", submission.refusal or "its job left the queue without having begun; see _campaign/scheduler/"
        )
    if last.outcome == USER_STOPPED:
        return Ending("cancelled", "a user stopped it")
    has_progressed = progress.saved_step > submission.step_before
    if last.status == EXIT_FAILED and not has_progressed and HUB_IS_BUSY in (progress.last_error or ""):
        return Ending("later", HUB_IS_BUSY)
    if last.status == EXIT_STOPPED and status.stopped_by == "time_limit" and has_progressed:
        return Ending("continue", "its time was up")
    why = status.reason if last.status == EXIT_FAILED and status.state == "failed" else last.outcome
    why = why and why.removesuffix(". Submit it again to go on")
    is_unexplained = last.status in (None, EXIT_FAILED) and not (has_progressed or last.bad_nodes)
    return Ending("retry", why or f"job {last.id} died on {last.hosts[0]}", last.hosts if is_unexplained else ())


def why_no_retry(entry: Entry, progress: Progress, settings: RestartSettings) -> str | None:
    """The campaign's retries, this one included, and the run's own restarts draw on one budget."""
    if entry.retries + progress.restarts - entry.restarts_forgiven > settings.max_times:
        return f"restart.max_times ({settings.max_times}) is spent"
    if entry.retries_without_progress > settings.max_without_progress:
        return f"{counted(entry.retries_without_progress, 'submission')} in a row reached no new checkpoint"
    return None
