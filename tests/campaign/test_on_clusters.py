"""Campaigns that train: through launch/campaign.sh on real Slurm and Grid Engine, on PBS, and on this machine."""

import json
import os
import shutil
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import pytest
import yaml

from pretrain.jobs.records import past_jobs
from pretrain.runs.folder import RunFolder
from tests.commands import ROOT, actions, events, reached, require, result, wait_for
from tests.faults import fault
from tests.launch.clusters import JOB_SECONDS, running_cluster

pytestmark = pytest.mark.cluster

FILE = "my table.yaml"
HOOK = ["sh", "-c", 'printf "%s|%s|%s\\n" "$1" "$2" "$3" >>told', "hook"]
OWNER = "the $(night) shift"
ENDLESS = {"trainer.max_steps": 10**6}


def trouble(name, **arguments):
    return {"trainer.callbacks": [json.loads(fault(name, **arguments)[1])]}


class Campaign:
    def __init__(self, home, run, **top):
        self.home, self._run, self.folder = home, run, home / "runs/campaigns/my_table"
        defaults = {"config": "tests/tiny.yaml", "gpus": 0, "cores": 1, "walltime": "10m", "owner": OWNER}
        defaults["overrides"] = {"job.check_nodes": False}
        self.table = {"poll_every": "2s", "scheduler_timeout": "40s", "hook": HOOK, "defaults": defaults, **top}
        self.edit()

    def edit(self, **top):
        self.table |= top
        (self.home / FILE).write_text(yaml.safe_dump(self.table, sort_keys=False))

    def do(self, action, *words):
        return self._run("launch/campaign.sh", action, FILE, *words).stdout

    def start(self):
        """Returns once this process, and no earlier one, has polled."""
        polled = self.state().get("polled")
        script = 'echo $$ >driver.pid; exec launch/campaign.sh run "$0" --quick >>driver.out 2>&1'
        self._run("setsid", "-f", "sh", "-c", f"exec </dev/null >/dev/null 2>&1; {script}", FILE)
        self.until(lambda: self.state().get("polled") != polled)

    def kill(self):
        self._run("kill", "-KILL", (self.home / "driver.pid").read_text().strip())
        self.until(lambda: "`campaign run` is not running" in self.do("status"))

    def state(self):
        path = self.folder / "_campaign/state.json"
        return json.loads(path.read_text()) if path.exists() else {}

    def queued_id(self, name):
        def submission():
            return self.state().get("entries", {}).get(name, {}).get("submission") or {}

        self.until(lambda: submission().get("job_state"))
        return submission()["job_id"]

    def states(self):
        return {line["name"]: line["state"] for line in map(json.loads, self.do("status", "--json").splitlines())}

    def told(self, event):
        lines = (self.home / "told").read_text().splitlines() if (self.home / "told").exists() else []
        return {line.split("|")[1] for line in lines if line.startswith(f"{event}|") and line.endswith(OWNER)}

    def jobs(self, name):
        return past_jobs(RunFolder(self.folder / name))

    def until(self, condition):
        try:
            wait_for(condition, JOB_SECONDS, pause=0.5)
        except AssertionError as error:
            logs = [*self.home.glob("driver.out"), *self.folder.glob("_campaign/**/*"), *self.folder.glob("*/job.log")]
            raise AssertionError("\n".join(f"{log}:\n{log.read_text()}" for log in logs if log.is_file())) from error

    def until_over(self):
        self.until(lambda: "results: " in (self.home / "driver.out").read_text())
        print((self.home / "driver.out").read_text())


def on_cluster(cluster, **top):
    return Campaign(cluster.home, lambda *command: cluster.do("run", *command), site=cluster.scheduler, **top)


def test_a_night_of_trouble_on_slurm_ends_with_a_full_table():
    overflow = {"trainer.precision": "fp16", "trainer.max_steps": 24}
    overflow |= trouble("Overflow", step=3, module="blocks.0.mlp.fc2")
    slow = {"trainer.max_steps": 150, "job.max_without_progress": 4}
    slow |= trouble("SlowAtFirst", attempts=1, step_seconds=1)
    waiting_to_die = {"checkpoint.every_steps": 4, **trouble("Crash", how="sleep", step=10, times=1)}
    rows = [
        {"name": "overflow", "gpus": 2, "overrides": overflow},
        {"name": "doomed", "gpus": 2, "overrides": waiting_to_die},
        {"name": "long", "gpus": 2, "overrides": slow, "walltime": "2m"},
        {"from": ["overflow", "doomed", "long"], "gpus": 1, "grid": {"data.train.init_args.classes": [3, 4]}},
    ]
    with running_cluster("slurm") as cluster:
        campaign = on_cluster(cluster, gpu_budget=4, stuck_after="4s", runs=rows)
        cluster.do("run", "scontrol", "update", "PartitionName=gpu", "State=DOWN")
        stranger = cluster.do(
            "run", "sbatch", "--parsable", "--hold", "-J", "overflow", "--wrap", "true"
        ).stdout.strip()
        campaign.start()
        stuck = campaign.queued_id("overflow")
        campaign.kill()

        cluster.do("run", "scontrol", "update", "NodeName=node3", "State=DRAIN", "Reason=repair")
        cluster.do("run", "scontrol", "update", f"JobId={stuck}", "ReqNodeList=node3")
        cluster.do("run", "scontrol", "update", "PartitionName=gpu", "State=UP")
        campaign.start()
        campaign.until(lambda: campaign.told("stuck"))
        cluster.do("run", "scontrol", "update", "NodeName=node3", "State=RESUME")
        campaign.edit(gpu_budget=6)

        asleep = cluster.home / "Crash-10-0"  # killed any sooner, it would fall asleep in its second job
        campaign.until(lambda: asleep.exists() and asleep.read_text())
        campaign.until(lambda: events(campaign.folder / "doomed", "checkpoint"))
        (dead,) = campaign.jobs("doomed")[0].hosts
        cluster.do("kill", dead)
        campaign.until(lambda: campaign.told("finished"))
        campaign.kill()
        campaign.start()
        campaign.until_over()

        assert list(campaign.states().values()) == ["finished"] * 9
        assert campaign.told("finished") == campaign.states().keys()
        assert (campaign.told("stuck"), actions(campaign.folder / "overflow")) == ({"overflow"}, ["promotion"])
        assert "overflow" in campaign.told("intervention")
        assert dead not in campaign.jobs("doomed")[-1].hosts
        assert events(campaign.folder / "doomed", "attempt_start")[-1]["step"] > 0
        assert campaign.told("continued") >= {"doomed", "long"}
        assert "time is up" in campaign.jobs("long")[0].outcome
        for name in (name for name in campaign.states() if "+" in name):
            (start,) = events(campaign.folder / name, "attempt_start")
            assert start["settings"]["model.init_from"] == str(campaign.folder / name.partition("+")[0])
            assert len(campaign.jobs(name)) == 1
            assert result(campaign.folder / name)["top1"] >= 0
        assert cluster.do("run", "squeue", "-h", "-o", "%i").stdout.split() == [stranger]


@pytest.mark.thorough
@pytest.mark.parametrize("scheduler", ["sge", "pbs"])
def test_ticks_from_cron_retry_away_from_a_bad_node_and_start_the_fine_tune(scheduler):
    rows = [
        {"name": "base", "overrides": {"job.check_nodes": True, "job.max_jobs": 1}},
        {"name": "tuned", "from": "base"},
    ]
    with running_cluster(scheduler) as cluster:
        campaign = on_cluster(cluster, gpu_budget=1, runs=rows)

        def tick_until(condition):
            campaign.until(lambda: [campaign.do("run", "--once", "--quick"), condition()][1])

        cluster.as_root("node1", "mount", "-o", "remount,size=1M", "/dev/shm")
        if scheduler == "sge":  # its first job ends in Eqw, and its second can only have node1
            cluster.do("run", "qmod", "-d", "all.q")
            campaign.do("run", "--once", "--quick")
            cluster.do("run", "qalter", "-o", "/no/such/folder/log", "1")
            cluster.do("run", "qmod", "-e", "all.q@node1")
            tick_until(lambda: campaign.jobs("base"))
            cluster.do("run", "qmod", "-e", "all.q")
            assert campaign.told("stuck") == {"base"}
        tick_until(lambda: len(campaign.told("finished")) == 2)
        print((campaign.folder / "_campaign/log").read_text())
        assert campaign.states() == {"base": "finished", "base+tuned": "finished"}
        assert (campaign.told("bad_node"), campaign.told("retry")) == ({"base"}, {"base"})
        jobs = campaign.jobs("base") + campaign.jobs("base+tuned")
        assert [job.hosts == ["node1"] for job in jobs] == [True, False, False]


def test_a_job_keeps_to_its_end_with_no_campaign_to_tell_it():
    with running_cluster("pbs") as cluster:
        cluster.submit("--end", "1 minute ago", nodes=1)
        cluster.until_ended()
        assert "has come" in cluster.all_logs()
        assert not cluster.run_dir.exists()


def test_on_a_server_bad_input_is_not_retried_and_cancel_and_the_end_leave_checkpoints():
    require((image := os.environ.get("PRETRAIN_TEST_IMAGE")) is not None, "PRETRAIN_TEST_IMAGE, even if it is empty")
    env = {**os.environ, "PRETRAIN_IMAGE": image, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    shutil.copytree(ROOT / "launch", "launch")
    Path("tests").mkdir()
    shutil.copy(ROOT / "tests/tiny.yaml", "tests")

    def run(*command):
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    rows = [
        {"name": "typo", "overrides": {"model.arch": "vit_tny"}},
        {"name": "tuned", "from": "typo"},
        {"name": "endless", "overrides": ENDLESS, "grid": {"seed_everything": [1, 2]}},
    ]
    campaign = Campaign(Path.cwd(), run, site="local", gpu_budget=2, runs=rows)
    first, second = (campaign.folder / f"endless-seed_everything={seed}" for seed in (1, 2))
    try:
        campaign.start()
        campaign.until(reached(first, 2))
        campaign.kill()
        assert "1 run cancelled" in campaign.do("cancel", "*=1")
        campaign.start()
        campaign.until(reached(second, 2))
        campaign.edit(end=f"{datetime.now() + timedelta(minutes=5):%F %T}")
        campaign.until_over()
    finally:
        campaign.do("cancel", "endless*")
    assert (len(campaign.jobs("typo")), campaign.told("failed")) == (1, {"typo"})
    assert "typo: bad input: model.arch" in campaign.do("status")
    assert list(campaign.states().values())[:2] == ["failed", "blocked"]
    for folder in (first, second):
        assert RunFolder(folder).checkpoint_steps()[-1] == result(folder)["step"] > 0
        assert len(campaign.jobs(folder.name)) == 1
