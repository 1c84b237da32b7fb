"""A row's length is raised. The real tick reads real folders, which the tests write in place of jobs."""

import json
import os
import shutil
from pathlib import Path

import pytest

from pretrain.campaign.file_reader import sound_table
from pretrain.campaign.schedulers.interface import Job
from pretrain.campaign.schedulers.site import SiteCluster
from pretrain.campaign.state import MEND, State, read_state
from pretrain.campaign.status import lines_of
from pretrain.campaign.table import CampaignPaths, Site
from pretrain.campaign.tick import tick
from pretrain.settings.keys import flat_values
from pretrain.settings.layers import layers_from
from pretrain.settings.resolve import resolve
from tests.commands import ROOT, events, pretrain, result
from tests.report.folders import fine_tune, lengthened, run

BASE = {"model.arch": "vit", "data.train": "visualatom-1k", "seed_everything": 1, "trainer.max_steps": 100}
TUNED = {"data.train": "visualatom-1k", "seed_everything": 1}
LONGER = {"trainer.max_steps": 150}


class Lab:
    """The runs a, a+b and a+b+c, all finished."""

    def __init__(self, base=BASE, tuned=TUNED):
        Path("t.yaml").touch()
        self.base, self.tuned, self.paths, self.queue, self.submitted = base, tuned, CampaignPaths("t.yaml"), {}, []
        run("runs/a", 50, base)
        fine_tune("runs/a+b", "runs/a", 80, tuned)
        for name in ("a", "a+b"):
            Path(f"runs/{name}/checkpoints").mkdir()
            Path(f"runs/{name}/checkpoints/step-00000100.ckpt").touch()
        fine_tune("runs/a+b+c", "runs/a+b", 70, TUNED, time=350)
        self.state = State(self._table({}, {}), 0)
        self.poll()

    def _table(self, base, tuned):
        rows = [
            {"name": "a", "overrides": self.base | base},
            {"name": "b", "from": "a", "overrides": self.tuned | tuned},
            {"name": "c", "from": "b", "overrides": TUNED},
        ]
        Path("t.yaml").write_text(json.dumps({"site": "local", "gpu_budget": 3, "folder": "runs", "runs": rows}))
        return sound_table(self.paths, self.paths.read_file(), lambda _: Site())

    def edit(self, base, tuned=None):
        self.state.take_up(self._table(base, tuned or {}), "", 0)
        return self

    def poll(self, times=2):
        """As by `run --once`, so that all that it knows has been through the stored state."""
        for _ in range(times):
            cluster = SiteCluster(self.paths, self.state.table, None, "me", self.state.entries)
            cluster.jobs, cluster.nodes = lambda _: list(self.queue.values()), list
            cluster.submit, cluster.cancel = self._submit, lambda ids: [self.queue.pop(each) for each in ids]
            tick(self.state, cluster, lambda: None, look_again=True)
            Path("state.json").write_bytes(self.state.as_bytes())
            self.state = read_state(Path("state.json"))
        return self

    def _submit(self, order):
        self.submitted.append(name := order.run.name)
        self.queue[name] = Job(name, order.job_name, "queued")
        return name

    def states(self):
        return [(line.state, line.status.top1) for line in lines_of(self.paths, self.state)]


def test_a_longer_row_is_extended_and_then_each_fine_tune_is_made_again_in_turn():
    lab = Lab().edit(LONGER)
    assert lab.states() == [("extending", None), ("waiting", None), ("waiting", None)]
    before = Path("runs/a+b/events.jsonl").read_bytes()
    assert lab.poll().submitted == ["a"]
    assert not Path("runs/.superseded").exists()
    lengthened("runs/a", BASE | LONGER)
    assert lab.poll().submitted == ["a", "a+b"]
    assert Path("runs/.superseded/a+b/1/events.jsonl").read_bytes() == before
    assert lab.states()[2] == ("waiting", None)
    fine_tune("runs/a+b", "runs/a", 85, TUNED, time=600)
    assert lab.poll().submitted == ["a", "a+b", "a+b+c"]
    fine_tune("runs/a+b+c", "runs/a+b", 75, TUNED, time=800)
    assert lab.poll().states()[1:] == [("finished", 85), ("finished", 75)]
    assert [entry.verdict for entry in lab.state.entries.values()] == ["finished"] * 3
    assert lab.state.entry("a").incident is None
    told = [(each.event, each.run) for each in lab.state.untold if each.event in ("extend", "redo")]
    assert told == [("extend", "a"), ("redo", "a+b"), ("redo", "a+b+c")]


def test_a_length_that_is_set_back_before_its_job_starts_costs_nothing():
    lab = Lab().edit(LONGER).poll().edit({}).poll()
    assert lab.states() == [("finished", 50), ("finished", 80), ("finished", 70)]
    assert (lab.submitted, lab.queue, Path("runs/.superseded").exists()) == (["a"], {}, False)


def test_a_fine_tune_that_is_queued_gives_up_its_job_and_waits_for_the_new_weights():
    lab = Lab()
    shutil.rmtree("runs/a+b+c")
    lab.state.entry("a+b+c").start_afresh(0)
    assert list(lab.poll().queue) == ["a+b+c"]
    assert list(lab.edit(LONGER).poll().queue) == ["a"]
    assert lab.states()[2] == ("waiting", None)


def test_a_run_that_finished_unseen_is_extended_without_a_retry():
    lab = Lab()
    shutil.move("runs", "done")
    lab.state.entries.clear()
    assert lab.poll().submitted == ["a"]
    shutil.copytree("done/a", "runs/a")
    lab.queue.clear()
    lab.state.entry("a").submission.job_state = "ending"
    lab.edit(LONGER).poll()
    assert (lab.submitted, lab.state.entry("a").retries) == (["a", "a"], 0)
    assert [each.event for each in lab.state.untold[-2:]] == ["extend", "submitted"]


def test_a_fine_tunes_own_length_leaves_its_parent_alone():
    lab = Lab(tuned=TUNED | {"trainer.max_steps": 100}).edit({}, LONGER)
    assert lab.states() == [("finished", 50), ("extending", None), ("waiting", None)]
    assert lab.poll().submitted == ["a+b"]


def test_a_length_in_epochs_counts_the_steps_of_the_runs_own_epoch():
    lab = Lab(BASE | {"trainer.max_steps": -1, "trainer.max_epochs": 4}).edit({"trainer.max_epochs": 6})
    assert lines_of(lab.paths, lab.state)[0].status.total_steps == 150


@pytest.mark.parametrize(
    ("edit", "why"),
    [
        ({"trainer.max_steps": 50}, "cannot be shortened"),
        (LONGER | {"model.lr": 0.5}, "model.lr"),
        ({"trainer.max_steps": -1, "trainer.max_epochs": 900}, "raise trainer.max_steps"),
        (LONGER, "no checkpoint"),
    ],
)
def test_what_cannot_be_extended_is_a_mismatch_and_nothing_moves(edit, why):
    lab = Lab()
    if why == "no checkpoint":
        shutil.rmtree("runs/a/checkpoints")
    assert lab.edit(edit).poll().states() == [("mismatch", None)] * 3
    assert why in lab.state.entry("a").incident
    assert (lab.submitted, Path("runs/.superseded").exists()) == ([], False)


def test_a_fine_tune_of_a_parent_that_was_never_extended_stays_where_it_is():
    lab = Lab()
    shutil.rmtree("runs/a+b")
    fine_tune("runs/a+b", "runs/a", 80, TUNED, time=75)  # by hand, while its parent trained
    assert lab.poll().states()[1] == ("mismatch", None)
    assert (lab.submitted, Path("runs/.superseded").exists()) == ([], False)


def test_a_fine_tune_that_was_edited_too_is_not_replaced_unasked():
    lab = Lab().edit(LONGER, {"model.lr": 0.5}).poll()
    lengthened("runs/a", BASE | LONGER)
    assert [state for state, _ in lab.poll().states()] == ["finished", "mismatch", "mismatch"]
    assert lab.submitted == ["a"]


@pytest.mark.parametrize(
    ("verdict", "incident", "submitted"),
    [("failed", f"its folder holds another run. {MEND}", ["a"]), ("failed", "it diverged", []), ("cancelled", "", [])],
)
def test_an_earlier_mismatch_is_extended_but_a_failed_or_cancelled_extension_waits(verdict, incident, submitted):
    lab = Lab().edit(LONGER)
    entry = lab.state.entry("a")
    entry.verdict, entry.incident = verdict, incident
    entry.failed_as = lab.state.table.request(lab.state.table.runs["a"])
    assert lab.poll().submitted == submitted


@pytest.mark.parametrize(("size", "inherited"), [(32, {"data.image_size": 32}), (224, {})], ids=["now", "0.1.0"])
def test_a_finished_linear_probe_matches_its_row(size, inherited):
    run("runs/a", 50, BASE | {"data.image_size": 32})
    flags = ["--config=finetune/linear-probe", "--model.arch=vit", "--data.train=visualatom-1k", "--seed_everything=1"]
    flags += [f"--data.image_size={size}", f"--run_dir={os.path.abspath('runs/a+b')}"]
    settings = flat_values(resolve(layers_from(flags)).settings) | {"model.init_from": os.path.abspath("runs/a")}
    run("runs/a+b", 80, settings, time=200, inherited=inherited)
    rows = [
        {"name": "a", "overrides": BASE | {"data.image_size": 32}},
        {"name": "b", "from": "a", "config": "finetune/linear-probe", "overrides": TUNED},
    ]
    Path("t.yaml").write_text(json.dumps({"site": "local", "gpu_budget": 1, "folder": "runs", "runs": rows}))
    paths = CampaignPaths("t.yaml")
    _, probe = lines_of(paths, State(sound_table(paths, paths.read_file(), lambda _: Site()), 0))
    assert (probe.state, probe.status.top1) == ("finished", 80)


@pytest.mark.thorough
def test_real_runs_are_extended_and_the_report_keeps_one_row():
    defaults = {"gpus": 0, "config": str(ROOT / "tests/tiny.yaml"), "overrides": {"job.check_nodes": False}}
    for steps in (6, 12):
        rows = [{"name": "a", "overrides": {"trainer.max_steps": steps}}, {"name": "b", "from": "a"}]
        table = {"site": "local", "gpu_budget": 1, "poll_every": "0.5s", "folder": "runs", "defaults": defaults}
        Path("t.yaml").write_text(json.dumps(table | {"runs": rows}))
        pretrain("campaign", "run", "t.yaml", "--quick", env={"PRETRAIN_IMAGE": ""})
    assert [each["step"] for each in events("runs/a", "attempt_start")] == [0, 6]
    assert [each["first_weights"]["step"] for each in events("runs/a+b", "attempt_start")] == [12]
    report = pretrain("report", "runs").output
    assert f"{result('runs/a+b')['top1']:.2f}" in report
    assert "a was extended after it had finished at step 6" in report
    assert "(step 6)" not in report
