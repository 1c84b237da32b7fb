"""The real cluster: a site's scheduler through the host's shell, and run folders on disk."""

import math
import re
import socket
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from pretrain.campaign.lengthening import set_aside
from pretrain.campaign.mismatches import Comparison, Mismatches
from pretrain.campaign.schedulers.interface import (
    BusyError,
    Job,
    NoAnswerError,
    Node,
    NoRoomError,
    Order,
    Progress,
    RefusedError,
)
from pretrain.campaign.schedulers.listings import DIALECTS
from pretrain.campaign.schedulers.reasons import submission_error
from pretrain.campaign.schedulers.shell import Answer, Shell
from pretrain.campaign.state import Entry
from pretrain.campaign.table import CampaignPaths, Run, Table
from pretrain.errors import EXIT_BAD_INPUT, EXIT_FAILED, InputError
from pretrain.host.process import usable_cores
from pretrain.jobs.records import newest_step, past_jobs
from pretrain.report.status import RunStatus, status_of
from pretrain.runs.files import tail_of
from pretrain.runs.folder import RunFolder
from pretrain.runs.inbox import leave_note
from pretrain.runs.lease import live_holder
from pretrain.settings.durations import BY_CAMPAIGN
from pretrain.settings.recovery import RestartSettings
from pretrain.settings.resolve import resolve
from pretrain.settings.yaml_text import read_config

_NO_SUCH_COMMAND = 127
_SGE_TRY_LATER = 25


class SiteCluster:
    def __init__(
        self, paths: CampaignPaths, table: Table, shell: Shell, user: str, entries: Mapping[str, Entry]
    ) -> None:
        self.paths, self.table, self.shell = paths, table, shell
        self.user, self.host = user, socket.gethostname()
        self._dialect = DIALECTS[table.scheduler]
        self._has_jobs = True
        self.mismatches = Mismatches(paths, table, entries)
        self._fine_tunes = {name for name, run in table.runs.items() if run.parent}

    def now(self) -> float:
        return time.time()

    def jobs(self, users: Sequence[str]) -> list[Job]:
        answer = self._errand("jobs", ",".join(users))
        if answer.status == _NO_SUCH_COMMAND:
            raise InputError(f"{answer.problem}. Is this a login node of the site {self.table.site}?")
        if answer.status:
            raise NoAnswerError(answer.problem)
        try:
            listed = list(self._dialect.jobs(answer.output, self.table))
        except ValueError:
            raise NoAnswerError(f"its list of jobs cannot be understood: {answer.output!r:.200}") from None
        self._has_jobs = bool(listed)
        return listed

    def nodes(self) -> list[Node]:
        with suppress(ValueError):
            if self._dialect.nodes:
                answer = self._errand("nodes", self.table.queue, self.table.reservation)
                listed = self._dialect.nodes("" if answer.status else answer.output, bool(self.table.reservation))
                nodes = list({node.name: node for node in listed}.values())
                are_counted = any(node.gpus != 0 for node in nodes)  # some sites hand out whole nodes instead
                return nodes if are_counted else [node._replace(gpus=None) for node in nodes]
        return []

    def progress(self, name: str) -> Progress:
        folder = RunFolder(self.table.run_dir(name))
        try:
            if not folder.path.exists():
                return Progress(RunStatus(str(folder.path), "starting"))
            is_live, jobs = bool(live_holder(folder.lease)), past_jobs(folder)
            said = _last_error(folder.log) if jobs and jobs[-1].status in (EXIT_BAD_INPUT, EXIT_FAILED) else None
            status = status_of(folder)
            # A fine-tune that has no job may have been stopped for its parent's extension.
            is_compared = status.state == "finished" or (name in self._fine_tunes and not is_live)
            found = self.mismatches.of(name, status) if is_compared else Comparison()
            step = newest_step(folder)
            return Progress(status, is_live, jobs, step, said, found.refusal, found.extension, found.outdated)
        except (OSError, ValueError, TypeError, KeyError, InputError) as error:
            return Progress(RunStatus(str(folder.path), "unreadable", reason=str(error)))

    def restart_settings(self, name: str) -> RestartSettings:
        with suppress(InputError, KeyError, TypeError):  # it has never trained
            return RestartSettings(**read_config(str(RunFolder(self.table.run_dir(name)).config))["restart"])
        return RestartSettings()

    def is_timed(self, run: Run) -> bool:
        with suppress(InputError):  # its job will say what is wrong
            return resolve(self.mismatches.checker.layers(run)).settings.finish_by == BY_CAMPAIGN
        return False

    def submit(self, order: Order) -> str:
        table, run = self.table, order.run
        share = max(1, usable_cores() * run.size // table.gpu_budget) if table.scheduler == "local" else None
        asked = {
            "name": order.job_name,
            "nodes": run.nodes,
            "gpus": run.gpus,
            "cores": run.cores or share,
            "memory": run.memory_gb,
            "time": order.walltime and f"{order.walltime:.0f}s",
            "end": None if order.stop_at == math.inf else f"@{order.stop_at:.0f}",
            "exclude": ",".join(order.avoid),
            "logs": self.paths.scheduler_logs.relative_to(self.paths.home),
            **{key: getattr(table, key) for key in ("account", "queue", "reservation")},
        }
        options = [f"--{key}={value}" for key, value in asked.items() if value not in (None, "")]
        # With its zone, since a node may have another.
        timed = [f"--finish_by={datetime.fromtimestamp(order.finish_by, UTC).isoformat()}"] if order.finish_by else []
        answer = self._errand("submit", *options, "--", *table.arguments(run), *timed)
        if submitted := re.search(r"(?m)^submitted job (\S+)\. ", answer.output):
            self._has_jobs = True
            return submitted[1]
        if answer.timed_out:  # whatever it has said: sbatch complains of a full queue, and keeps trying
            raise BusyError(f"{answer.problem}; if that goes on, raise scheduler_timeout")
        if error := submission_error(answer.complaint, answer.problem, not self._has_jobs):
            raise error
        if (table.scheduler, answer.status) == ("sge", _SGE_TRY_LATER):
            raise NoRoomError(answer.problem)
        raise (RefusedError if answer.status == EXIT_BAD_INPUT else NoAnswerError)(answer.problem)

    def cancel(self, job_ids: Sequence[str]) -> None:
        if (answer := self._errand("cancel", *job_ids)).status:
            raise NoAnswerError(answer.problem)

    def ask_to_stop(self, name: str) -> None:
        with suppress(OSError):  # its job is cancelled in the end
            leave_note(RunFolder(self.table.run_dir(name)).inbox, {"stop": True})

    def set_aside(self, name: str) -> None:
        set_aside(self.table, name)

    def _errand(self, errand: str, *words: str) -> Answer:
        return self.shell.run(self.table.scheduler_timeout, errand, self.table.site, *words)


def _last_error(log: Path) -> str | None:
    with suppress(OSError):
        errors = re.findall(r"(?m)^error: (.*(?:\n  .*)*)", tail_of(log).decode(errors="replace"))
        return " ".join(errors[-1].split()) if errors else None
    return None
