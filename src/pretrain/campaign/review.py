"""The first half of a tick: brings what is remembered of each run up to date with its folder and the queue."""

from collections.abc import Sequence

from pretrain.campaign.endings import ending_of, why_no_retry
from pretrain.campaign.news import pass_on_news
from pretrain.campaign.nodes import short_name, why_stuck
from pretrain.campaign.state import Entry, State, Submission, Verdict
from pretrain.campaign.world import Job, Node, Progress, World

_LIVELIEST_FIRST = ("running", "error", "queued", "held", "ending")
_ENDING_SECONDS = 300
"""Longer than a scheduler's grace, since a job that is requeued passes through that state too."""


class Review:
    def __init__(self, state: State, world: World, nodes: Sequence[Node], asked: float) -> None:
        """The queue was `asked` for at that moment. With a slow scheduler, jobs may have arrived since."""
        self.state, self.table, self.world, self.nodes, self.now = state, state.table, world, nodes, world.now()
        self._asked = asked

    def of(self, name: str, jobs: Sequence[Job], progress: Progress) -> None:
        entry, run = self.state.entry(name), self.table.runs.get(name)
        if progress.status.state != "unreadable":
            pass_on_news(self.state, name, progress, self.now)
        elif run and not (entry.submission or entry.verdict) and self.now >= entry.not_before:
            self._retry(name, f"its folder cannot be read: {progress.status.reason}", progress)
        if progress.status.state == "finished" and entry.verdict != "finished":
            top1 = progress.status.top1
            self._conclude(name, "finished", "finished" + (f" with top-1 {top1:.2f}%" if top1 is not None else ""))
        if run and entry.verdict == "failed" and entry.failed_as != self.table.request(run):
            entry.start_afresh(progress.restarts)
        if not (submission := entry.submission):
            return
        job = min(jobs, key=lambda job: _LIVELIEST_FIRST.index(job.state), default=None)
        if job and not self._is_a_ghost(job, submission):
            submission.ending_since = (submission.ending_since or self.now) if job.state == "ending" else None
            submission.job_id, submission.job_state, submission.refusal = job.id, job.state, None
            submission.waits_for = job.reason if job.state in ("queued", "held") else ""
            self._watch(name, entry, submission, job, progress)
        elif not self._may_yet_appear(submission, progress):
            self.close(name, progress)

    def close(self, name: str, progress: Progress) -> None:
        """The run's submission has no job any more."""
        entry = self.state.entry(name)
        submission, entry.submission = entry.submission, None
        assert submission is not None
        entry.last_job = submission.job_id or entry.last_job
        if entry.verdict or name not in self.table.runs:
            return
        ending = ending_of(submission, progress)
        if has_progressed := progress.saved_step > submission.step_before:
            entry.retries_without_progress, entry.suspects = 0, []
        if ending.what == "failed" and submission.work != self.table.runs[name].work:
            self.state.tell(self.now, "retry", name, f"{ending.why.rstrip('.')}; its row has been edited since")
        elif ending.what in ("failed", "cancelled"):
            self._conclude(name, ending.what, ending.why)
        elif ending.what == "retry" and self.now < self.table.stops_at(self.state.began):
            entry.suspects = sorted({*entry.suspects, *map(short_name, ending.suspects)})
            self._retry(name, ending.why.rstrip("."), progress, has_progressed)

    def dismiss(self, name: str, event: str, why: str) -> None:
        submission = self.state.entry(name).submission
        if submission and submission.leaving_since is None:
            submission.leaving_since = self.now
            self.state.tell(self.now, event, name, why)

    def _retry(self, name: str, why: str, progress: Progress, has_progressed: bool = False) -> None:
        entry = self.state.entry(name)
        entry.retries += 1
        entry.retries_without_progress += not has_progressed
        if spent := why_no_retry(entry, progress, self.world.restart_settings(name)):
            self._conclude(name, "failed", f"{why}; {spent}")
        else:
            entry.not_before = self.now + self.table.poll_every * (2 ** min(entry.retries_without_progress, 5) - 1)
            self.state.tell(self.now, "retry", name, f"{why}; trying again")

    def _watch(self, name: str, entry: Entry, submission: Submission, job: Job, progress: Progress) -> None:
        table, run, is_waiting = self.table, self.table.runs.get(name), job.state in ("queued", "held", "error")
        if entry.verdict:
            # A job whose run is finished leaves by itself, unless it was requeued at the last moment.
            if submission.leaving_since is None and (entry.verdict != "finished" or is_waiting):
                submission.leaving_since = self.now
        elif run is None:
            self.dismiss(name, "stop", "it is no longer in the file")
        elif self.now >= table.stops_at(self.state.began):
            self.dismiss(name, "stop", "the campaign's time is up")
        elif submission.work != run.work or (is_waiting and submission.request != table.request(run)):
            self.dismiss(name, "stop", "its row was edited, so it gets a new job")
        elif (
            is_waiting and table.reservation and self.now + (submission.walltime or 0) > table.ends_at(self.state.began)
        ):
            self.dismiss(name, "stop", f"job {job.id} would outlast the reservation, so it gets a shorter one")
        elif why := why_stuck(job, run, progress, self.nodes, {*self.state.bad_nodes, *entry.suspects}):
            submission.odd_since = submission.odd_since or self.now
            if submission.leaving_since is None and (
                job.state == "error" or self.now - submission.odd_since >= table.stuck_after
            ):
                self._unstick(name, entry, job, why)
        else:
            submission.odd_since = None

    def _unstick(self, name: str, entry: Entry, job: Job, why: str) -> None:
        spent = f"max_resubmits ({self.table.max_resubmits}) is spent"
        entry.resubmits += 1
        if entry.resubmits <= self.table.max_resubmits:
            self.dismiss(name, "stuck", f"{why}; submitting it again")
        elif job.state != "queued":
            self._conclude(name, "failed", f"{why}, and {spent}")
        elif entry.resubmits == self.table.max_resubmits + 1:
            self.state.tell(self.now, "stuck", name, f"{why}, and {spent}, so it is left to wait")

    def _is_a_ghost(self, job: Job, submission: Submission) -> bool:
        """A job on a dead node may never finish ending."""
        return job.state == "ending" and self.now - (submission.ending_since or self.now) > _ENDING_SECONDS

    def _may_yet_appear(self, submission: Submission, progress: Progress) -> bool:
        """The command that submits it may have outlived the process that gave it, or lost only its answer."""
        has_been = submission.job_state or any(
            job.started < self._asked for job in progress.jobs[submission.records_before :]
        )
        return not has_been and self._asked - submission.time < 2 * self.table.scheduler_timeout

    def _conclude(self, name: str, verdict: Verdict, why: str) -> None:
        entry, run = self.state.entry(name), self.table.runs.get(name)
        entry.verdict, entry.failed_as = verdict, self.table.request(run) if run and verdict == "failed" else None
        self.state.tell(self.now, verdict, name, why)
