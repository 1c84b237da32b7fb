"""Leads a job: has the nodes prove themselves, trains on those that pass, and goes on without those that fail."""

import math
import signal
import time
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from types import FrameType

from pretrain.errors import EXIT_BAD_INPUT, EXIT_FAILED, EXIT_STOPPED
from pretrain.jobs import decisions
from pretrain.jobs.decisions import Next, Pair
from pretrain.jobs.fleet import Fleet
from pretrain.jobs.records import USER_STOPPED, JobRecord, newest_step, past_jobs, result_version, stopped_since
from pretrain.jobs.wire import Message
from pretrain.lifetime import STOP_SIGNALS
from pretrain.recovery.verdicts import Verdict
from pretrain.runs.folder import RunFolder
from pretrain.runs.inbox import Inbox, leave_note
from pretrain.settings.durations import seconds_in
from pretrain.settings.schema import Settings

_CHECK_SECONDS = 600  # the first import of torch from a busy shared disk takes minutes
_PAIR_SECONDS = 90
_STRAGGLER_SECONDS = 20


class Interrupted(Exception):
    """A signal came, or the time ran out, while nothing was training."""


class Lead:
    def __init__(self, job_folder: Path, settings: Settings, address: str, deadline: float | None) -> None:
        self.folder, self.settings, self.deadline = job_folder, settings, deadline
        self.run, self.record = RunFolder(str(settings.run_dir)), JobRecord.read(job_folder)
        self.fleet = Fleet(job_folder, self.record.hosts, address, seconds_in(settings.job.join_within))
        self._signal: int | None = None
        self._inbox = Inbox(self.run.inbox)
        self._is_being_ended = False
        self._gpus: dict[str, int] = {}
        self._lacks_input: set[str] = set()

    def lead(self) -> Next:
        for number in STOP_SIGNALS:
            signal.signal(number, self._note_signal)
        try:
            self.fleet.until(lambda: self.fleet.is_complete() or self._must_end())
            self.record.scratch = {host: each["scratch"] for host, each in self.fleet.hellos.items() if each["scratch"]}
            while (outcome := self._round()).what == "again":
                _say(f"{outcome.why}; going on in this job")
        except Interrupted:
            outcome = Next("new_job", EXIT_STOPPED, "it got a signal" if self._signal else "its time is up")
        finally:
            self._note_bad_nodes()
            self.fleet.close()
        jobs = [job for job in past_jobs(self.run) if job.submission == self.record.submission]
        if outcome.what == "new_job" and (
            why := decisions.why_not_continue(jobs, newest_step(self.run), self.settings.job)
        ):
            outcome = Next("end", outcome.status, f"{outcome.why}, and {why}. Submit it again to go on")
        self.record.ended, self.record.outcome, self.record.status = time.time(), outcome.why, outcome.status
        self.record.write(self.folder)
        return outcome

    def _round(self) -> Next:
        job = self.settings.job
        self._note_bad_nodes()
        if job.check_nodes:
            self._check_each()
            self._check_pairs()
        if job.stage_data:
            self._ask({host: {"do": "stage"} for host in self.fleet.present}, math.inf)
        self._note_bad_nodes()
        healthy = self.fleet.present
        if not healthy and self._lacks_input:
            return Next("end", EXIT_BAD_INPUT, "no node can reach what the run needs")
        if len(healthy) < min(job.min_nodes, len(self.record.hosts)):
            return Next("new_job", EXIT_FAILED, f"{len(healthy)} of its {len(self.record.hosts)} nodes are healthy")
        if any(note.get("stop") for note in self._inbox.new_notes()):  # no rank was there to hear it
            return Next("end", EXIT_STOPPED, USER_STOPPED)
        suspects = {host for each in past_jobs(self.run) for host in each.bad_nodes}
        return self._train(decisions.nodes_that_train(healthy, len(self.record.hosts), suspects, job.spare_nodes))

    def _check_each(self) -> None:
        answers = self._ask({host: {"do": "check"} for host in self.fleet.present}, _CHECK_SECONDS)
        for host in self.fleet.present:
            answer = answers.get(host, {"problem": f"its check did not end within {_CHECK_SECONDS} s"})
            if answer.get("warning"):
                _say(f"warning: {host}: {answer['warning']}")
            if answer.get("lacks_input"):
                self._lacks_input.add(host)
            if answer.get("problem"):
                self.fleet.dismiss(host, answer["problem"])
        gpus = {host: answers[host]["gpus"] for host in self.fleet.present}
        for host, why in decisions.lagging_nodes(gpus).items():
            self.fleet.dismiss(host, why)
        self._gpus = {host: len(own) for host, own in gpus.items()}

    def _check_pairs(self) -> None:
        hosts = self.fleet.present
        on_gpu = any(self._gpus.get(host) for host in hosts)
        problems: dict[str, str] = {}
        worked: dict[Pair, bool] = {}
        for pairs in decisions.ring_rounds(hosts):
            places = self._meeting_places([first for first, _ in pairs])
            orders = {
                host: {"do": "meet", "meeting": {"rank": rank, "on_gpu": on_gpu, **places[pair[0]]}}
                for pair in pairs
                for rank, host in enumerate(pair)
                if pair[0] in places
            }
            answers = self._ask(orders, _PAIR_SECONDS)
            found = {host: answers.get(host, {"problem": "no answer"}).get("problem") for host in orders}
            worked |= {pair: all(found.get(host, "lost") is None for host in pair) for pair in pairs}
            problems |= {host: problem for host, problem in found.items() if problem}
        for host in decisions.cut_off_nodes(self.fleet.present, worked):
            self.fleet.dismiss(host, f"an all-reduce with its neighbours failed: {problems.get(host, 'on their side')}")

    def _train(self, hosts: list[str]) -> Next:
        fleet, places = self.fleet, self._meeting_places(hosts[:1])
        if not places:
            fleet.dismiss(hosts[0], "it does not answer")
            return Next("again", EXIT_STOPPED, f"{hosts[0]} went silent")
        spares = [host for host in fleet.present if host not in hosts]
        _say(f"training on {', '.join(hosts)}" + f"; spare: {', '.join(spares)}" * bool(spares))
        flags = ["--trainer.num_nodes", str(len(hosts))]
        if len(counts := {self._gpus.get(host) or 0 for host in hosts}) > 1 and self.settings.trainer.devices == "auto":
            _say(f"warning: the nodes have different numbers of GPUs, so each uses {min(counts)}")
            flags += ["--trainer.devices", str(min(counts))]
        left = None if self.deadline is None else self.deadline - time.time()
        order = {"do": "train", "flags": flags, "seconds_left": left, **places[hosts[0]]}
        written_before = result_version(self.run)
        number = fleet.request({host: {**order, "node": node} for node, host in enumerate(hosts)})

        def has_ended() -> bool:
            return len(fleet.awaited(number, hosts)) < len(hosts)

        def lost() -> list[str]:
            return [host for host in hosts if host in fleet.lost and not fleet.answers(number, [host])]

        # Ranks stop by themselves in time, unless they are still starting up.
        fleet.until(lambda: has_ended() or self._must_end())
        if not has_ended():
            fleet.request({host: {"do": "signal", "signal": self._signal or signal.SIGTERM} for host in hosts})
            fleet.until(has_ended)
        for host in lost():  # the others may wait for it in a collective
            leave_note(self.run.inbox, {"verdict": asdict(Verdict("death", summary=f"{host} was lost"))})
        fleet.until(lambda: not fleet.awaited(number, hosts), _STRAGGLER_SECONDS)
        fleet.request({host: {"do": "abort"} for host in fleet.awaited(number, hosts)})
        statuses = {host: answer["status"] for host, answer in fleet.answers(number, hosts).items()}
        stopped_by = stopped_since(self.run, written_before)
        self._is_being_ended = stopped_by == "signal"
        if (
            self._must_end()
            and not self._signal
            and stopped_by in (None, "signal")
            and EXIT_STOPPED in statuses.values()
        ):
            stopped_by = "time_limit"
        return decisions.after_round(statuses, lost(), stopped_by)

    def _ask(self, messages: Mapping[str, Message], seconds: float) -> dict[str, Message]:
        hosts, number = list(messages), self.fleet.request(messages)
        self.fleet.until(lambda: not self.fleet.awaited(number, hosts) or self._must_end(), seconds)
        if self._must_end():
            raise Interrupted
        self.fleet.request({host: {"do": "abort"} for host in self.fleet.awaited(number, hosts)})
        return self.fleet.answers(number, hosts)

    def _meeting_places(self, hosts: list[str]) -> dict[str, Message]:
        answers = self._ask({host: {"do": "port"} for host in hosts}, self.fleet.patience_seconds)
        return {host: {"address": self.fleet.address_of(host), "port": each["port"]} for host, each in answers.items()}

    def _must_end(self) -> bool:
        return bool(self._signal or (self.deadline and time.time() > self.deadline))

    def _note_signal(self, number: int, _: FrameType | None) -> None:
        self._signal = self._signal or number

    def _note_bad_nodes(self) -> None:
        # When a scheduler ends a job it ends the agents too, through no fault of their nodes.
        for host, why in self.fleet.lost.items() if not (self._signal or self._is_being_ended) else ():
            if host not in self.record.bad_nodes:
                self.record.bad_nodes[host] = why
                _say(f"leaving out {host}: {why}")
        self.record.write(self.folder)


def _say(line: str) -> None:
    print(f"job: {line}", flush=True)
