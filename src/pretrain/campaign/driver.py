"""The process that drives a campaign: holds its lease, takes up edits and requests, ticks, and tells the news."""

import errno
import hashlib
import json
import os
import re
import secrets
import socket
import time
from contextlib import suppress
from pathlib import Path

from pretrain.campaign.file_reader import sound_table
from pretrain.campaign.schedulers.reasons import PASSING
from pretrain.campaign.schedulers.shell import NotNowError, Shell
from pretrain.campaign.schedulers.site import SiteCluster
from pretrain.campaign.state import BROKEN_EDIT, State, state_of
from pretrain.campaign.table import CampaignPaths, Table
from pretrain.campaign.tick import is_open, tick
from pretrain.errors import EXIT_BAD_INPUT, InputError, RunError, printable
from pretrain.report.status import status_of
from pretrain.runs.files import create, make_folder, remove_partials, safe_write
from pretrain.runs.folder import RunFolder
from pretrain.runs.inbox import NOTE_FILES
from pretrain.runs.lease import Lease

_GLANCE_SECONDS = 0.5
_SAVE_AGAIN_SECONDS = 5
_MAY_PASS = (errno.ENOSPC, errno.EDQUOT, errno.EIO)


class AlreadyDrivenError(InputError):
    pass


def cannot_write(path: Path, error: OSError) -> RunError:
    if error.errno in _MAY_PASS:
        return NotNowError(f"cannot write to {path}: {error.strerror}. Make room there.")
    return InputError(f"cannot write to {path}: {error.strerror}. Ask its owner for access.")


class Driver:
    def __init__(self, paths: CampaignPaths, shell: Shell, check_options: list[str] | None) -> None:
        """Without `check_options` it takes up no edits and submits nothing."""
        if shell.is_out_of_reach:
            raise InputError("a container cannot reach the scheduler by itself. Use launch/campaign.sh.")
        self.paths, self.shell, self._check_options = paths, shell, check_options
        self._seen_version: object = ()
        self._saved = b""
        self._compared: Table | None = None
        self._warnings: list[str] = []
        self._waits_to_check = False
        self._user = shell.user()
        # Bad input must leave no folder behind.
        first = None if state_of(paths) else self._first_state()
        try:
            make_folder(paths.scheduler_logs)
            make_folder(paths.inbox)
            self._lease = Lease(paths.lease)
        except InputError:
            raise AlreadyDrivenError(f"{paths.given} is already being run. See `campaign status`.") from None
        except OSError as error:
            raise cannot_write(paths.own, error) from None
        remove_partials(paths.own)
        self.state = state_of(paths) or first or self._first_state()
        self._refuse_foreign_jobs()

    def close(self) -> None:
        self._lease.release()

    def step(self) -> None:
        if self._check_options is not None:
            self._take_up_edit()
        cluster = SiteCluster(self.paths, self.state.table, self.shell, self._user, self.state.entries)
        self._obey_requests(cluster)
        while self._warnings:
            self.state.warn(time.time(), self._warnings.pop(0))
        look_again = self._compared is not self.state.table
        tick(self.state, cluster, self._save, self._check_options is not None, look_again)
        self._compared = self._compared if self.state.silence else self.state.table
        self._tell_news()
        self._save()

    def step_when_it_can(self) -> None:
        """Nothing is done that was not saved first, so a tick that a full disk cuts short is safe to begin again."""
        has_told = False
        while True:
            try:
                if has_told:
                    self._save()  # before the scheduler is asked again
                return self.step()
            except NotNowError as error:
                if not has_told:
                    self.state.warn(time.time(), f"the campaign waits, and its jobs go on: {error}")
                    self._tell_news()
                has_told = True
            time.sleep(min(self.state.table.poll_every, _SAVE_AGAIN_SECONDS))

    def rest(self) -> None:
        """Until the next poll is due, or something else is."""
        state, now = self.state, time.time()
        moments = (now + state.table.poll_every, state.table.start or 0, state.table.stops_at(state.began))
        until = min(moment for moment in moments if moment > now)
        while (left := until - time.time()) > 0 and not self._requests() and self._version() == self._seen_version:
            time.sleep(min(left, _GLANCE_SECONDS))

    @property
    def is_over(self) -> bool:
        state, now = self.state, time.time()
        if state.submissions or self._requests() or self._waits_to_check:
            return False
        if not is_open(state, max(now, state.table.start or 0)):
            return True
        verdicts = {name: state.entry(name).verdict for name in state.table.runs}
        runs = state.table.runs.values()
        return not any(
            not verdicts[run.name] and (not run.parent or verdicts[run.parent] == "finished") for run in runs
        )

    def _first_state(self) -> State:
        self._seen_version, text = self._version(), self.paths.read_file()
        print(f"checking {self.paths.given}", flush=True)
        return State(self._checked_table(text), time.time(), str(self.paths.file), hashlib.sha256(text).hexdigest())

    def _checked_table(self, text: bytes) -> Table:
        """Another process checks it, which sees folders that this container was not given, and takes torch along."""
        answer = self.shell.run(0, "check", str(self.paths.file), "--new_runs", *(self._check_options or ()))
        if answer.status:
            said = answer.complaint.strip().removeprefix("error: ") or answer.problem
            is_lost = answer.status <= EXIT_BAD_INPUT and not answer.complaint  # on a full disk
            kind = NotNowError if is_lost or re.search(PASSING, said) else InputError
            raise kind(said.replace(str(self.paths.file), self.paths.given))
        if self.paths.read_file() != text:
            raise InputError(f"{self.paths.given} changed while it was checked.")
        said = answer.output.replace(str(self.paths.file), self.paths.given)
        self._warnings += re.findall(r"(?m)^(?:warning|note): (.*)", said)
        return sound_table(self.paths, text, self.shell.describe_site)

    def _take_up_edit(self) -> None:
        state, version = self.state, self._version()
        if version == self._seen_version and not self._waits_to_check:
            return
        self._seen_version, has_waited, self._waits_to_check = version, self._waits_to_check, False
        try:
            text = self.paths.read_file()
            if (digest := hashlib.sha256(text).hexdigest()) != state.file_digest:
                state.take_up(self._checked_table(text), digest, time.time())
            state.broken_edit = None
        except NotNowError as error:
            self._waits_to_check, state.broken_edit = True, None
            if not has_waited:
                state.warn(time.time(), f"the edit takes effect once it can be checked: {error}")
        except InputError as error:
            if state.broken_edit != str(error):
                state.warn(time.time(), f"{BROKEN_EDIT}: {error}")
            state.broken_edit = str(error)

    def _version(self) -> object:
        with suppress(OSError):
            found = self.paths.file.stat()
            return found.st_mtime_ns, found.st_size, found.st_ino
        return None

    def _requests(self) -> list[Path]:
        return sorted(self.paths.inbox.glob(NOTE_FILES), key=os.path.getmtime)

    def _obey_requests(self, cluster: SiteCluster) -> None:
        state = self.state
        for path in self._requests():
            try:
                request = dict(json.loads(path.read_bytes()))
            except (OSError, ValueError, TypeError) as error:
                request, why = {}, getattr(error, "strerror", "it is damaged")
                lost = f"a request to cancel or retry cannot be read ({why}). Give that command again"
                state.warn(time.time(), lost)
            for name in request.get("cancel", ()):
                if not state.entry(name).verdict:
                    state.entry(name).verdict = "cancelled"
                    state.tell(time.time(), "cancelled", name, "it was cancelled")
            for name in request.get("retry", ()):
                # First, since the cluster compares a folder with its row only once.
                if (status := status_of(RunFolder(state.table.run_dir(name)))).state == "finished" and status.cut:
                    state.entry(name).goes_on_after = status.finish_by or 0
                state.entry(name).start_afresh(cluster.progress(name).restarts)
                state.entry(name).incident = None
            self._save()
            try:
                path.unlink()
            except OSError as error:
                raise RunError(f"cannot remove {path}: {error.strerror}. Ask its owner to. The jobs go on.") from None

    def _refuse_foreign_jobs(self) -> None:
        state, open_ones = self.state, self.state.submissions.values()
        if state.file != str(self.paths.file):
            if open_ones:
                fix = f"Use that path; or, if this is a copy, remove {self.paths.own}."
                raise InputError(f"{self.paths.own} has jobs of {state.file}. {fix}")
            state.file, state.token = str(self.paths.file), secrets.token_hex(5)  # a copy must not claim its jobs
        if state.table.scheduler == "local" and (hosts := {each.host for each in open_ones} - {socket.gethostname()}):
            raise InputError(f"its runs are processes on {hosts.pop()}. Give this command there.")

    def _save(self) -> None:
        if (content := self.state.as_bytes()) == self._saved:
            return
        try:
            with safe_write(self.paths.state, self._lease.check) as file:
                file.write(content)
        except OSError as error:
            if error.errno in _MAY_PASS:
                raise cannot_write(self.paths.state, error) from None
            raise RunError(f"cannot write {self.paths.state}: {error.strerror}. The jobs go on.") from None
        self._saved = content

    def _tell_news(self) -> None:
        """After a kill, the news of one tick may be told twice. None is lost."""
        table = self.state.table
        for news in self.state.untold:
            self._say(news.time, f"{news.event:13}{news.run}{': ' * bool(news.run)}{news.message}")
            if table.hook and news.event != "submitted":
                owner = table.runs[news.run].owner if news.run in table.runs else ""
                hook = [os.path.expanduser(table.hook[0]), *table.hook[1:]]
                command = [*hook, news.event, news.run, owner, news.message]
                if (answer := self.shell.run(table.scheduler_timeout, "hook", *command)).status:
                    self._say(time.time(), f"{'warning':13}the hook failed: {answer.problem}")
        self.state.untold.clear()

    def _say(self, moment: float, text: str) -> None:
        stamp = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))
        line = f"{stamp}  " + "\n    ".join(map(printable, text.splitlines()))
        with suppress(OSError):  # the terminal may be gone
            print(line, flush=True)
        with suppress(OSError), create(self.paths.log, "ab") as file:
            file.write(f"{line}\n".encode())
