import json
import re
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from pretrain.cluster.ranks import free_port
from pretrain.data.opening import open_source
from pretrain.errors import InputError
from pretrain.health.devices import check_arithmetic
from pretrain.jobs.agent_pool import CONTACT, AgentPool
from pretrain.jobs.node_checks import NodeChecks
from pretrain.jobs.records import JobRecord
from pretrain.jobs.staging import stage
from pretrain.settings.data import DataSettings
from pretrain.settings.schema import Settings
from tests.commands import TINY, Command, pretrain
from tests.samples import numbered_images, write_folders, write_idx, write_shards


def test_doctor_passes_here_and_names_each_failure_with_its_fix(tmp_path):
    assert "a matrix product is right" in pretrain("doctor", *TINY, "--run_dir", "new/run").output
    (tmp_path / "unmounted").mkdir()
    flags = ["--data.train", "gone/*.tar", "--data.val", "unmounted"]
    output = pretrain("doctor", *flags, env={"PRETRAIN_SCRATCH": "/proc"}, expect=1).output
    failed = [line.split()[1] for line in output.splitlines() if line.startswith("FAILED")]
    assert failed == ["scratch", "data.train", "data.val"]
    assert "--bind" in output


def test_one_wrong_element_of_a_product_is_noticed(monkeypatch):
    def nearly(left, right):
        product = torch.matmul(left, right)
        product[200, 17] += 1
        return product

    monkeypatch.setattr(torch.Tensor, "__matmul__", nearly)
    assert "comes out wrong" in check_arithmetic(torch.device("cpu"))[0].text


@pytest.mark.parametrize(
    "write",
    [write_folders, write_idx, lambda *arguments: write_shards(*arguments, 7) / "part-{000..002}.tar"],
    ids=["folders", "idx", "shards"],
)
def test_staged_data_is_read_from_scratch_and_copied_once(write, tmp_path, monkeypatch):
    path, scratch = str(write(tmp_path / "data", *numbered_images(20))), tmp_path / "scratch"
    original, settings = open_source(path), Settings(data=DataSettings(train=path))
    scratch.mkdir()
    monkeypatch.setenv("PRETRAIN_SCRATCH", str(scratch))
    assert [line.split(",")[0] for line in stage(settings, scratch)] == ["staged data.train"]
    assert list(stage(settings, scratch)) == []
    (tmp_path / "data").rename("moved")
    assert open_source(path).fingerprint() == original.fingerprint()


def test_only_an_agent_with_the_word_joins_and_one_that_falls_silent_is_lost(tmp_path):
    pool = AgentPool(tmp_path, ["a", "b"], "127.0.0.1", patience_seconds=1)
    contact = json.loads((tmp_path / CONTACT).read_text())
    assert Path(tmp_path, CONTACT).stat().st_mode & 0o077 == 0
    lines = [{"host": "a", "token": contact["token"]}, {"host": "b", "token": "guess"}, "GET / HTTP/1.0"]
    clients = [socket.create_connection(("127.0.0.1", contact["port"])) for _ in lines]
    for client, line in zip(clients, lines, strict=True):
        client.sendall(json.dumps(line).encode() + b"\n")
    clients.append(socket.create_connection(("127.0.0.1", contact["port"])))
    clients[-1].sendall(b"[" * 20_000 + b"\n")
    pool.until(lambda: len(pool.lost) == 2, 60)
    assert (list(pool.hellos), pool.present) == (["a"], [])
    for each in (pool, *clients):
        each.close()


def test_a_node_whose_name_only_the_scheduler_knows_is_reached_by_its_own(tmp_path, monkeypatch):
    def look_up(host, _):
        if host != "known":
            raise socket.gaierror

    pool = AgentPool(tmp_path, ["known", "alias"], "127.0.0.1", patience_seconds=1)
    pool.hellos = {host: {"own_name": "own"} for host in pool.hosts}
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    assert [pool.address_of(host) for host in pool.hosts] == ["known", "own"]
    pool.close()


ENDLESS_JOB = (
    '{"format": 2, "scheduler": "", "id": "", "submission": "", "hosts": [], "first_step": 0, "started": 1e999}'
)


@pytest.mark.parametrize("text", ["", "[1]", '{"format": 2}', ENDLESS_JOB])
def test_a_damaged_job_record_is_named(text, tmp_path):
    (tmp_path / "job.json").write_text(text)
    with pytest.raises(InputError, match=r"job\.json is no job record"):
        JobRecord.read(tmp_path)


def test_two_nodes_time_an_all_reduce_on_each_of_their_gpus_and_a_fall_back_to_tcp_is_told(tmp_path, capsys):
    port = free_port()
    script = Path(__file__).with_name("meeting.py")
    nodes = [Command(rank, port, script=script, env={"SECOND_DEVICES": "0,1"}) for rank in "01"]
    answers = [json.loads(node.wait(expect=0).output.splitlines()[-1]) for node in nodes]
    assert [(len(each["speeds"]), min(each["speeds"]) > 0, each["tcp"]) for each in answers] == [(2, True, True)] * 2

    NodeChecks(SimpleNamespace(present=["a", "b"]), None, None)._judge_links({("a", "b"): answers})
    said = capsys.readouterr().out
    assert re.search(r"all-reduce between nodes: [\d.]+ GB/s", said)
    assert "NCCL uses plain TCP on a, b" in said
