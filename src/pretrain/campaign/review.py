"""The first half of a tick: brings what is remembered of each run up to date with its folder and the queue."""

from collections.abc import Sequence

from pretrain.campaign.endings import ending_of, why_no_retry
from pretrain.campaign.news import pass_on_news
from pretrain.campaign.nodes import short_name, why_stuck
from pretrain.campaign.state import Entry, State, Submission, Verdict
from pretrain.campaign.world import Job, Node, Progress, World

_LIVELIEST_FIRST = ("running", "error", "barred", "doubtful", "queued", "held", "ending")
_BARRED_SECONDS = 120
"""A reason may be a moment's. In this time a scheduler has looked at the job again."""
_LATER_POLLS = 15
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
        if progress.mismatch:
            if entry.verdict != "failed" or (run and entry.failed_as != self.table.request(run)):
                self.conclude(name, "failed", progress.mismatch)
        elif progress.status.state == "finished" and entry.verdict != "finished":
            top1 = progress.status.top1
            entry.incident = None if entry.verdict == "failed" else entry.incident  # such as a mismatch, now mended
            self.conclude(name, "finished", "finished" + (f" with top-1 {top1:.2f}%" if top1 is not None else ""))
        if run and entry.verdict == "failed" and entry.failed_as != self.table.request(run):
            entry.start_afresh(progress.restarts)
        if not (submission := entry.submission):
            return
        job = min(jobs, key=lambda job: _LIVELIEST_FIRST.index(job.state), default=None)
        if job and not self._is_a_ghost(job, submission):
            if (submission.job_state, job.state, job.reason) == ("held", "barred", submission.waits_for):
                job = job._replace(state="held")  # the reason may be left over from when other jobs used up a limit
            if job.state != submission.job_state:
                submission.odd_since = None
            submission.ending_since = (submission.ending_since or self.now) if job.state == "ending" else None
            submission.job_id, submission.job_state, submission.refusal = job.id, job.state, None
            submission.waits_for = "" if job.state in ("running", "ending") else job.reason
            self._watch(name, entry, submission, job, progress)
        elif not (self._may_yet_appear(submission, progress) or self._may_be_overlooked(entry, submission, progress)):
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
            self.conclude(name, ending.what, ending.why)
        elif ending.what in ("retry", "later") and self.now < self.table.stops_at(self.state.began):
            entry.suspects = sorted({*entry.suspects, *map(short_name, ending.suspects)})
            self._retry(name, ending.why.rstrip("."), progress, has_progressed, ending.what == "later")

    def dismiss(self, name: str, event: str, why: str) -> None:
        submission = self.state.entry(name).submission
        if submission and submission.leaving_since is None:
            submission.leaving_since = self.now
            self.state.tell(self.now, event, name, why)

    def _retry(
        self, name: str, why: str, progress: Progress, has_progressed: bool = False, later: bool = False
    ) -> None:
        entry = self.state.entry(name)
        entry.retries += 1
        entry.retries_without_progress += not (has_progressed or later)
        if spent := why_no_retry(entry, progress, self.world.restart_settings(name)):
            self.conclude(name, "failed", f"{why}; {spent}")
        else:
            polls = _LATER_POLLS if later else 2 ** min(entry.retries_without_progress, 5) - 1
            entry.not_before = self.now + self.table.poll_every * polls
            self.state.tell(self.now, "retry", name, f"{why}; trying again")

    def _watch(self, name: str, entry: Entry, submission: Submission, job: Job, progress: Progress) -> None:
        table, run, is_waiting = self.table, self.table.runs.get(name), job.state not in ("running", "ending")
        if job.advice and not entry.verdict and submission.leaving_since is None:
            self.state.warn_once(self.now, name, f"of job {job.id} the queue says {job.reason}. {job.advice}")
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
            patience = {"error": 0, "barred": min(_BARRED_SECONDS, table.stuck_after)}.get(job.state, table.stuck_after)
            if submission.leaving_since is None and self.now - submission.odd_since >= patience:
                self._unstick(name, entry, job, why)
        else:
            submission.odd_since = None

    def _unstick(self, name: str, entry: Entry, job: Job, why: str) -> None:
        spent = f"max_resubmits ({self.table.max_resubmits}) is spent"
        entry.resubmits += 1
        if job.state == "barred":
            self.conclude(name, "failed", why)
        elif entry.resubmits <= self.table.max_resubmits:
            self.dismiss(name, "stuck", f"{why}; submitting it again")
        elif job.state not in ("queued", "doubtful"):
            self.conclude(name, "failed", f"{why}, and {spent}")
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

    def _may_be_overlooked(self, entry: Entry, submission: Submission, progress: Progress) -> bool:
        """A listing can be cut short with no error, as by a full disk. So a job that left no word may return."""
        records = progress.jobs[submission.records_before :]
        has_ended = submission.job_state == "running" and records and records[-1].ended
        if has_ended or submission.job_state in (None, "ending") or entry.verdict or submission.leaving_since:
            return False
        submission.ending_since = submission.ending_since or self.now
        return self.now - submission.ending_since < self.table.scheduler_timeout

    def conclude(self, name: str, verdict: Verdict, why: str) -> None:
        entry, run = self.state.entry(name), self.table.runs.get(name)
        entry.verdict, entry.failed_as = verdict, self.table.request(run) if run and verdict == "failed" else None
        self.state.tell(self.now, verdict, name, why)
