"""Leads a job: has the nodes prove themselves, trains on those that pass, and goes on without those that fail."""

import math
import signal
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from types import FrameType

from pretrain.errors import EXIT_BAD_INPUT, EXIT_DIVERGED, EXIT_FAILED, EXIT_STOPPED
from pretrain.host.process import handle_stop_signals
from pretrain.jobs import decisions
from pretrain.jobs.agent_pool import AgentPool
from pretrain.jobs.channel import Message
from pretrain.jobs.decisions import Blame, Next
from pretrain.jobs.node_checks import NodeChecks, say
from pretrain.jobs.records import USER_STOPPED, JobRecord, newest_step, past_jobs, result_version, stopped_since
from pretrain.recovery.verdicts import Account, Verdict, root_cause
from pretrain.runs.files import patiently
from pretrain.runs.folder import RunFolder
from pretrain.runs.inbox import Inbox, leave_note
from pretrain.settings.durations import seconds_in
from pretrain.settings.schema import Settings

_STRAGGLER_SECONDS = 20


class Interrupted(Exception):
    """A signal came, or the time ran out, while nothing was training."""


class Lead:
    def __init__(self, job_folder: Path, settings: Settings, address: str, deadline: float | None) -> None:
        self.folder, self.settings, self.deadline = job_folder, settings, deadline
        self.run, self.record = RunFolder(str(settings.run_dir)), JobRecord.read(job_folder)
        self.pool = AgentPool(job_folder, self.record.hosts, address, seconds_in(settings.job.join_within))
        self._signal: int | None = None
        self._inbox = Inbox(self.run.inbox)
        self._is_being_ended = False
        self._checks = NodeChecks(self.pool, self._ask, self._meeting_places)
        self._blame = Blame()
        self._failed_starts = 0

    def lead(self) -> Next:
        handle_stop_signals(self._note_signal)
        try:
            self.pool.until(lambda: self.pool.is_complete() or self._must_end())
            self.record.scratch = {host: each["scratch"] for host, each in self.pool.hellos.items() if each["scratch"]}
            while (outcome := self._round()).what == "again":
                say(f"{outcome.why}; going on in this job")
        except Interrupted:
            outcome = Next("new_job", EXIT_STOPPED, "it got a signal" if self._signal else "its time is up")
        finally:
            self._note_bad_nodes()
            self.pool.close()
        jobs = [job for job in past_jobs(self.run) if job.submission == self.record.submission]
        if outcome.what == "new_job" and (
            why := decisions.why_not_continue(jobs, newest_step(self.run), self.settings.job)
        ):
            outcome = Next("end", outcome.status, f"{outcome.why}, and {why}. Submit it again to go on")
        self.record.ended, self.record.outcome, self.record.status = time.time(), outcome.why, outcome.status
        with suppress(OSError):  # a full disk must not end the chain of jobs
            patiently(lambda: self.record.write(self.folder))
        return outcome

    def _round(self) -> Next:
        job = self.settings.job
        self._note_bad_nodes()
        if job.check_nodes:
            self._checks.run()
        if job.stage_data:
            self._ask({host: {"do": "stage"} for host in self.pool.present}, math.inf)
        self._note_bad_nodes()
        healthy = self.pool.present
        if not healthy and self._checks.lack_input:
            return Next("end", EXIT_BAD_INPUT, "no node can reach what the run needs")
        if len(healthy) < min(job.min_nodes, len(self.record.hosts)):
            return Next("new_job", EXIT_FAILED, f"{len(healthy)} of its {len(self.record.hosts)} nodes are healthy")
        if any(note.get("stop") for note in self._inbox.new_notes()):  # no rank was there to hear it
            return Next("end", EXIT_STOPPED, USER_STOPPED)
        suspects = {host for each in past_jobs(self.run) for host in each.bad_nodes} | self._checks.slow.keys()
        return self._train(decisions.nodes_that_train(healthy, len(self.record.hosts), suspects, job.spare_nodes))

    def _train(self, hosts: list[str]) -> Next:
        pool, places = self.pool, self._meeting_places(hosts[:1])
        if not places:
            pool.dismiss(hosts[0], "it does not answer")
            return Next("again", EXIT_STOPPED, f"{hosts[0]} went silent")
        spares = [host for host in pool.present if host not in hosts]
        say(f"training on {', '.join(hosts)}" + f"; spare: {', '.join(spares)}" * bool(spares))
        flags = ["--trainer.num_nodes", str(len(hosts))]
        counts = {self._checks.gpus.get(host) or 0 for host in hosts}
        if len(counts) > 1 and self.settings.trainer.devices == "auto":
            say(f"warning: the nodes have different numbers of GPUs, so each uses {min(counts)}")
            flags += ["--trainer.devices", str(min(counts))]
        left = None if self.deadline is None else self.deadline - time.time()
        order = {"do": "train", "flags": flags, "seconds_left": left, **places[hosts[0]]}
        written_before = result_version(self.run)
        number = pool.request({host: {**order, "node": node} for node, host in enumerate(hosts)})

        def has_ended() -> bool:
            return len(pool.awaited(number, hosts)) < len(hosts)

        def lost() -> list[str]:
            return [host for host in hosts if host in pool.lost and not pool.answers(number, [host])]

        # Ranks stop by themselves in time, unless they are still starting up.
        pool.until(lambda: has_ended() or self._must_end())
        if not has_ended():
            pool.request({host: {"do": "signal", "signal": self._signal or signal.SIGTERM} for host in hosts})
            pool.until(has_ended)
        for host in lost():  # the others may wait for it in a collective
            with suppress(OSError):
                leave_note(self.run.inbox, {"verdict": asdict(Verdict("death", summary=f"{host} was lost"))})
        pool.until(lambda: not pool.awaited(number, hosts), _STRAGGLER_SECONDS)
        pool.request({host: {"do": "abort"} for host in pool.awaited(number, hosts)})
        answers = pool.answers(number, hosts)
        statuses = {host: answer["status"] for host, answer in answers.items()}
        stopped_by = stopped_since(self.run, written_before)
        self._is_being_ended = stopped_by == "signal"
        is_past_deadline = self._must_end() and not self._signal
        if is_past_deadline and stopped_by in (None, "signal") and EXIT_STOPPED in statuses.values():
            stopped_by = "time_limit"
        outcome = decisions.after_round(statuses, lost(), stopped_by)
        has_failed = outcome.what == "again" or outcome.status in (EXIT_FAILED, EXIT_DIVERGED)
        accounts = [Account.stored_in(answer["account"]) for answer in answers.values() if answer.get("account")]
        if has_failed and accounts and not lost():
            return self._after_failure(outcome, hosts, accounts, bool(spares))
        return outcome

    def _after_failure(self, outcome: Next, hosts: list[str], accounts: list[Account], has_spare: bool) -> Next:
        dropped = self._blame.nodes_to_drop(hosts, accounts, has_spare)
        for host, why in dropped.items():
            self.pool.dismiss(host, why)
        if dropped:
            return Next("again", EXIT_STOPPED, f"training failed on {', '.join(dropped)}")
        # One node's supervisor tries again by itself. The checks of the next round may find the cause.
        is_failed_start = len(hosts) > 1 and not any(each.has_trained for each in accounts)
        self._failed_starts = (self._failed_starts + 1) * is_failed_start
        if self._failed_starts == 1 and root_cause([each.verdicts[-1] for each in accounts]).is_crash:
            return Next("again", EXIT_STOPPED, "the ranks could not start")
        return outcome

    def _ask(self, messages: Mapping[str, Message], seconds: float) -> dict[str, Message]:
        hosts, number = list(messages), self.pool.request(messages)
        self.pool.until(lambda: not self.pool.awaited(number, hosts) or self._must_end(), seconds)
        if self._must_end():
            raise Interrupted
        self.pool.request({host: {"do": "abort"} for host in self.pool.awaited(number, hosts)})
        return self.pool.answers(number, hosts)

    def _meeting_places(self, hosts: list[str]) -> dict[str, Message]:
        answers = self._ask({host: {"do": "port"} for host in hosts}, self.pool.patience_seconds)
        return {host: {"address": self.pool.address_of(host), "port": each["port"]} for host, each in answers.items()}

    def _must_end(self) -> bool:
        return bool(self._signal or (self.deadline and time.time() > self.deadline))

    def _note_signal(self, number: int, _: FrameType | None) -> None:
        self._signal = self._signal or number

    def _note_bad_nodes(self) -> None:
        # When a scheduler ends a job it ends the agents too, through no fault of their nodes.
        for host, why in self.pool.lost.items() if not (self._signal or self._is_being_ended) else ():
            if host in self._blame.cleared:
                if self.record.bad_nodes.pop(host, None):
                    say(f"{host} was not at fault: the same error came on another node")
            elif host not in self.record.bad_nodes:
                self.record.bad_nodes[host] = why
                say(f"leaving out {host}: {why}")
        with suppress(OSError):
            self.record.write(self.folder)
