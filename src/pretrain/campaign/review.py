"""The first half of a tick: brings what is remembered of each run up to date with its folder and the queue."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from pretrain.campaign.schedulers.interface import Cluster, Job, Node, Progress, short_name
from pretrain.campaign.schedulers.reasons import HUB_IS_BUSY
from pretrain.campaign.state import Entry, State, Submission, Verdict
from pretrain.campaign.table import Run
from pretrain.errors import EXIT_BAD_INPUT, EXIT_DIVERGED, EXIT_FAILED, EXIT_STOPPED, counted
from pretrain.jobs.records import USER_STOPPED
from pretrain.recovery.window import HAS_CLOSED
from pretrain.settings.recovery import RestartSettings

_LIVELIEST_FIRST = ("running", "error", "barred", "doubtful", "queued", "held", "ending")
_BARRED_SECONDS = 120
"""A reason may be a moment's. In this time a scheduler has looked at the job again."""
_LATER_POLLS = 15
_ENDING_SECONDS = 300
"""Longer than a scheduler's grace, since a job that is requeued passes through that state too."""
_IN_USE = " is in use by process "
"""How a run's lease refuses a second job. It has the status of bad input, but it passes."""


class Review:
    def __init__(self, state: State, cluster: Cluster, nodes: Sequence[Node], asked: float) -> None:
        """The queue was `asked` for at that moment. With a slow scheduler, jobs may have arrived since."""
        self.state, self.table, self.cluster, self.nodes, self.now = state, state.table, cluster, nodes, cluster.now()
        self._asked = asked

    def of(self, name: str, jobs: Sequence[Job], progress: Progress) -> None:
        entry, run = self.state.entry(name), self.table.runs.get(name)
        if progress.status.state != "unreadable":
            self._pass_on_incidents(name, progress)
        elif run and not (entry.submission or entry.verdict) and self.now >= entry.not_before:
            self._retry(name, f"its folder cannot be read: {progress.status.reason}", progress)
        if progress.mismatch:
            if entry.verdict != "failed" or (run and entry.failed_as != self.table.request(run)):
                self.conclude(name, "failed", progress.mismatch)
        elif progress.extension or progress.outdated:
            if entry.is_settled_without_a_fault:
                self._reopen(name, progress)
        elif progress.status.state == "finished" and entry.verdict != "finished":
            score, collapse = progress.status.describe_score(), progress.status.collapse
            entry.incident = None if entry.verdict == "failed" else entry.incident  # such as a mismatch, now mended
            said = "finished" + f" with {score}" * bool(score) + f", {progress.status.cut}" * bool(progress.status.cut)
            self.conclude(name, "finished", said + f", but {collapse}" * bool(collapse))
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
        ending = _ending_of(submission, progress)
        if has_progressed := progress.saved_step > submission.step_before:
            entry.retries_without_progress, entry.suspects = 0, []
        if has_progressed and progress.status.state == "finished" and (progress.extension or progress.outdated):
            self._reopen(name, progress)  # it finished unseen, before the edit
        elif ending.what == "failed" and submission.work != self.table.runs[name].work:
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

    def _reopen(self, name: str, progress: Progress) -> None:
        entry, event = self.state.entry(name), "extend" if progress.extension else "redo"
        entry.start_afresh(progress.restarts)
        self.state.tell(self.now, event, name, progress.extension or progress.outdated)
        entry.incident = None  # `status` says it for as long as it holds

    def _pass_on_incidents(self, name: str, progress: Progress) -> None:
        """Tells, once, what a run and its jobs did about trouble by themselves."""
        state, entry, interventions = self.state, self.state.entry(name), progress.status.interventions
        for done in interventions[entry.interventions_told :]:
            what = f"{done['action'].replace('_', ' ')} at step {done['step']:,}: {done['message']}"
            state.tell(self.now, "intervention", name, what)
        if entry.submission:  # the last job that was told of may have found more since
            jobs = progress.jobs[max(entry.submission.records_before, entry.jobs_told - 1) :]
            for host, why in (pair for job in jobs for pair in job.bad_nodes.items()):
                if short_name(host) not in state.bad_nodes:
                    state.bad_nodes[short_name(host)] = self.now
                    state.tell(self.now, "bad_node", name, f"{host} failed: {why}")
            for job in jobs[:-1]:
                ending = job.outcome or f"it died on {job.hosts[0]}"
                state.tell(self.now, "continued", name, f"{ending}; a new job went on")
        entry.interventions_told, entry.jobs_told = len(interventions), len(progress.jobs)

    def _retry(
        self, name: str, why: str, progress: Progress, has_progressed: bool = False, later: bool = False
    ) -> None:
        entry = self.state.entry(name)
        entry.retries += 1
        entry.retries_without_progress += not (has_progressed or later)
        if spent := _why_no_retry(entry, progress, self.cluster.restart_settings(name)):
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
            is_unwanted = is_waiting or (run is not None and submission.work != run.work)  # such as an extension
            if submission.leaving_since is None and (entry.verdict != "finished" or is_unwanted):
                submission.leaving_since = self.now
        elif run is None:
            self.dismiss(name, "stop", "it is no longer in the file")
        elif run.parent and self.state.entry(run.parent).verdict is None:
            self.dismiss(name, "stop", f"it waits for the new weights of {run.parent}")
        elif self.now >= table.stops_at(self.state.began):
            self.dismiss(name, "stop", "the campaign's time is up")
        elif submission.work != run.work or (is_waiting and submission.request != table.request(run)):
            self.dismiss(name, "stop", "its row was edited, so it gets a new job")
        elif (
            is_waiting and table.reservation and self.now + (submission.walltime or 0) > table.ends_at(self.state.began)
        ):
            self.dismiss(name, "stop", f"job {job.id} would outlast the reservation, so it gets a shorter one")
        elif why := _why_stuck(job, run, progress, self.nodes, {*self.state.bad_nodes, *entry.suspects}):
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


def _why_stuck(job: Job, run: Run, progress: Progress, nodes: Sequence[Node], bad: Collection[str]) -> str | None:
    if job.state == "error":
        return f"job {job.id} is in an error state ({job.reason})"
    if job.state == "doubtful":
        return f"job {job.id} may never start ({job.reason})"
    if job.state == "barred":
        suited = [node for node in nodes if node.suits(run)]
        awaits_repair = sum(node.state != "down" for node in suited) < run.nodes <= len(suited)
        is_of_nodes = job.reason in ("PartitionNodeLimit", "PartitionConfig")  # Slurm may say so of nodes that are down
        return None if awaits_repair and is_of_nodes else f"job {job.id} can never start ({job.reason}). {job.advice}"
    if job.state == "queued":
        idle = sum(node.state == "idle" and node.short_name not in bad and node.suits(run) for node in nodes)
        return f"job {job.id} waits beside free nodes" if idle >= run.nodes else None
    if job.state == "running" and progress.status.state == "died" and progress.jobs and not progress.jobs[-1].ended:
        first = short_name(progress.jobs[-1].hosts[0])  # Grid Engine waits for it to come back
        if any(node.state == "down" and node.short_name == first for node in nodes):
            return f"job {job.id} has lost its first node, {first}"
    return None


class Ending(NamedTuple):
    what: Literal["continue", "retry", "later", "failed", "cancelled"]
    """`later` is a retry after trouble elsewhere, which takes time to pass."""
    why: str
    suspects: Sequence[str] = ()


def _ending_of(submission: Submission, progress: Progress) -> Ending:
    """Only the job records of this submission count, since the result may be an earlier one's."""
    status, records = progress.status, progress.jobs[submission.records_before :]
    last = records[-1] if records else None
    if last and last.status == EXIT_DIVERGED:
        return Ending("failed", f"it diverged: {status.reason or last.outcome}")
    if last and last.status == EXIT_BAD_INPUT and not last.bad_nodes:  # else the node may lack a mount
        if _IN_USE in (progress.last_error or ""):
            return Ending("retry", "another process was training it")
        if HAS_CLOSED in (progress.last_error or "") and submission.finish_by:
            return Ending("continue", "its job began too late, and the next gets another finish_by")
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


def _why_no_retry(entry: Entry, progress: Progress, settings: RestartSettings) -> str | None:
    """The campaign's retries, this one included, and the run's own restarts draw on one budget."""
    if entry.retries + progress.restarts - entry.restarts_forgiven > settings.max_times:
        return f"restart.max_times ({settings.max_times}) is spent"
    if entry.retries_without_progress > settings.max_without_progress:
        return f"{counted(entry.retries_without_progress, 'submission')} in a row reached no new checkpoint"
    return None
