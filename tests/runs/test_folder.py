import json
import multiprocessing
import os
import time
from dataclasses import asdict
from pathlib import Path

import pytest

from pretrain.errors import InputError
from pretrain.runs.files import safe_link, safe_write
from pretrain.runs.folder import RunFolder, RunWriter
from pretrain.runs.lease import Holder, Lease, LeaseLostError
from tests.commands import fit

QUICK = {"renew_seconds": 0.05, "expiry_seconds": 2.0}
FORK = multiprocessing.get_context("fork")


def held_elsewhere(folder):
    (folder / "1").write_text(json.dumps(asdict(Holder("node7", 123, "another boot", "1"))))


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "a").write_text("old")

    def lose_lease():
        raise LeaseLostError

    with pytest.raises(LeaseLostError), safe_write(tmp_path / "a", lose_lease) as file:
        file.write(b"new")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]


def test_a_link_becomes_a_copy_where_there_are_no_hard_links(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    (tmp_path / "a").write_text("x")
    safe_link(tmp_path / "a", tmp_path / "b")
    assert (tmp_path / "b").read_text() == "x"


def test_a_live_lease_is_refused_and_a_released_one_is_free(tmp_path):
    first = Lease(tmp_path, **QUICK)
    with pytest.raises(InputError, match=f"process {os.getpid()}"):
        Lease(tmp_path, **QUICK)
    first.release()
    Lease(tmp_path, **QUICK).check()


def test_a_dead_holder_is_replaced_without_waiting_for_the_expiry(tmp_path, monkeypatch):
    holder = FORK.Process(target=Lease, args=(tmp_path,))
    holder.start()
    holder.join()
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("it waited"))
    Lease(tmp_path).check()


def test_a_silent_holder_elsewhere_is_replaced_only_after_the_expiry(tmp_path):
    held_elsewhere(tmp_path)
    renewed = (tmp_path / "1").stat().st_mtime
    Lease(tmp_path, **QUICK).check()
    assert time.time() - renewed >= QUICK["expiry_seconds"]


def test_a_holder_that_was_replaced_cannot_write(tmp_path):
    writer = RunWriter(tmp_path)
    writer.write_result({"step": 1})
    (writer.lease / "2").touch()
    with pytest.raises(LeaseLostError):
        writer.write_result({"step": 2})
    assert writer.read_result()["step"] == 1


def test_of_many_that_start_together_one_gets_the_lease(tmp_path):
    barrier, winners = FORK.Barrier(6), FORK.Value("i")

    def compete():
        barrier.wait()
        try:
            Lease(tmp_path, renew_seconds=0.05)
            with winners.get_lock():
                winners.value += 1
        except InputError:
            pass
        barrier.wait()

    processes = [FORK.Process(target=compete) for _ in range(6)]
    for action in ("start", "join"):
        for process in processes:
            getattr(process, action)()
    assert winners.value == 1


def test_an_event_that_a_kill_cut_short_does_not_spoil_the_next(tmp_path):
    (tmp_path / "events.jsonl").write_text('{"event": "a", "step": 1}\n{"event": "b", "st')
    RunWriter(tmp_path).add_event("c", 2, loss=float("nan"))
    lines = [json.loads(line) for line in (tmp_path / "events.jsonl").read_text().splitlines()]
    assert [(line["event"], line.get("loss")) for line in lines] == [("a", None), ("c", None)]


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "events.jsonl").write_text('{"event": "attempt_start", "format": 99}\n')
    with pytest.raises(InputError, match="newer"):
        RunFolder(tmp_path).read_events()


def test_a_users_own_config_is_not_overwritten(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(InputError, match="overwrite"):
        RunFolder(tmp_path).check_usable()


def test_a_run_in_a_users_own_folder_deletes_nothing_of_theirs():
    theirs = [Path(name) for name in (".thesis.partial", "inbox/mail.json", "lease/2024", "checkpoints/.a.partial")]
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.write_text("{}")
        os.utime(path, (0, 0))
    fit(".", "--trainer.max_steps", 1)
    assert [path.read_text() for path in theirs] == ["{}"] * 4


def test_a_folder_of_other_checkpoints_does_not_make_a_config_ours():
    Path("checkpoints").mkdir()
    Path("config.yaml").write_text("mine")
    with pytest.raises(InputError, match="would overwrite"):
        RunFolder(".").check_usable()
