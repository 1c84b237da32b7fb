"""What users type, what schedulers print and what runs store is read or refused, however it is damaged."""

import json
import subprocess
import tarfile
from contextlib import closing, suppress
from pathlib import Path

import pytest

from pretrain import read_predictions
from pretrain.campaign.checks import Checker
from pretrain.campaign.file_reader import sound_table
from pretrain.campaign.schedulers.listings import DIALECTS
from pretrain.campaign.state import read_state
from pretrain.campaign.table import CampaignPaths, Site, Table
from pretrain.cluster import gpus
from pretrain.cluster.ranks import rank_from_launcher
from pretrain.recovery.history import History
from pretrain.report.page import as_page
from pretrain.report.status import status_of, status_table
from pretrain.report.tables import as_csv, as_markdown
from pretrain.runs.breakdown import WHOLE, Breakdown, ClassRow, ShownMistake
from pretrain.runs.evaluations import Evaluation
from pretrain.runs.folder import RunFolder
from pretrain.settings.layers import layers_from
from pretrain.settings.resolve import resolve
from pretrain.settings.tuning import split_tune_options
from pretrain.settings.yaml_text import dump_yaml, parse_yaml
from pretrain.training.logging.tensorboard import RunBoard, _values_in
from pretrain.tuning.study import Study
from tests.cluster.test_ranks import SRUN
from tests.data.mutations import fuzz, mutated, reshaped
from tests.released.record import RECORDS
from tests.report.folders import results_of

SIGNS = [*(bytes([each]) for each in b"-:,.[]{}'\"=|~/ \t\r\n"), b"null", b"1e999", "“\u3000\uff12".encode()]
CONFIG = b"""\
extends: smoke
run_dir: ~/runs/a
time_limit: 1-12:30:00
finish_by: 2031-03-09 08:00+09:00
restart: {hang_after: 1h30m}
metrics: {f1: {class_path: a.B, init_args: {top_k: 2}}}
model: {init_from: 'hf-hub:timm/a', arch_kwargs: {depth: 2}, betas: [0.9, 0.95]}
data:
  train: {table: a.csv, label_columns: [a, b]}
  val: {split_values: val}
  value_range: [[0, 1], [0, 2]]
  image_size: [32, 48]
trainer.callbacks+: [{class_path: Timer}]
"""
FLAGS = b"""-c smoke --budget 1m30s --search model.compile --finish_by=24h --trainer.devices 0,1 --dry_run \
--data.train a.csv --data.train.root=b --model.arch_kwargs.depth 2 --data.mean [0.5,0.5,0.5] --trainer.callbacks+ A"""
CAMPAIGN = b"""\
site: slurm
gpu_budget: 8
start: 2031-03-09 08:00
end: 24h
folder: ~/runs
hook: tell 'two words'
defaults: {config: smoke, walltime: 12:00:00, overrides: {model: {lr: 1e-3}}}
runs:
- {name: a, takes: 1h, grid: {model.lr: [1, 2], gpus: [1, 4], overrides: {long: {trainer.max_epochs: 9}}}}
- {from: [a], grid: {config: [smoke-finetune], data.train: {t: {table: a.csv}}}}
"""
LISTINGS = {
    ("slurm", "jobs"): b"CLUSTER: a\n7|PENDING@a,b|PartitionTimeLimit|x\n8|RUNNING|None|ours\n",
    ("slurm", "nodes"): b"n1|idle~|gpu:a100:2(S:0,1),gpu:4\nn2|mixed|(null)\n",
    ("pbs", "jobs"): b"Job Id: 7\n    Job_Name = a\n    job_state = Q\n    comment = Can Never\n\t Run\n",
    ("pbs", "nodes"): b"a[0]\n     state = free\n     resources_available.ngpus = 2\n",
    ("sge", "jobs"): b"<job_info><job_list><JB_job_number>8</JB_job_number><state>r</state></job_list></job_info>",
    ("sge", "nodes"): b"<job_info><Queue-List><name>q@a</name><slots_used>0</slots_used></Queue-List></job_info>",
    ("local", "jobs"): b"12 a.b-1\n13 c.b-2\n",
}


def damaged_yaml(content, draws):
    if draws.random() < 0.5:
        return mutated(content, draws, SIGNS)
    return dump_yaml(reshaped(parse_yaml(content, "a.yaml"), draws)).encode()


def damaged_text(content, draws):
    """As a command line or a variable can hold it."""
    return mutated(content, draws, SIGNS).replace(b"\0", b"").decode(errors="surrogateescape")


def test_fuzz_configs():
    def case(draws):
        Path("a.yaml").write_bytes(damaged_yaml(CONFIG, draws))
        resolve(layers_from(["--config", "a.yaml"]))

    fuzz(case)


def test_fuzz_flags():
    def case(draws):
        _, rest = split_tune_options(damaged_text(FLAGS, draws).split(" "))
        resolve(layers_from(rest))

    fuzz(case)


@pytest.mark.parametrize(
    ("key", "text"),
    [("time_limit", b"1-12:30:00"), ("time_limit", b"1.5h 30m"), ("finish_by", b"2031-03-09 08:00:00.5+09:00")],
)
def test_fuzz_lengths_and_moments(key, text):
    def case(draws):
        resolve(layers_from([f"--{key}={damaged_text(text, draws)}"]))

    fuzz(case)


def test_fuzz_campaign_files():
    def case(draws):
        Path("t.yaml").write_bytes(content := damaged_yaml(CAMPAIGN, draws))
        table = sound_table(paths := CampaignPaths("t.yaml"), content, lambda _: Site("slurm"))
        list(Checker(paths, table).of_runs(table.runs.values()))

    fuzz(case)


@pytest.mark.parametrize(("scheduler", "kind"), LISTINGS)
def test_fuzz_listings(scheduler, kind):
    def case(draws):
        text = mutated(LISTINGS[scheduler, kind], draws, SIGNS).decode(errors="replace")
        with suppress(ValueError):
            list(getattr(DIALECTS[scheduler], kind)(text, Table({}) if kind == "jobs" else False))
            return "read"
        return "refused"

    fuzz(case)


def test_fuzz_a_launchers_variables():
    def case(draws):
        name = draws.choice(sorted(SRUN))
        rank_from_launcher(SRUN | {name: damaged_text(SRUN[name].encode(), draws)})

    fuzz(case)


def test_fuzz_predictions():
    def case(draws):
        content = b'"file","class_1","probability_1","error"\r\n"a.png","\'007",0.5,""\r\n"b.png","","","bad"\r\n'
        Path("p.csv").write_bytes(mutated(content, draws, SIGNS))
        for row in read_predictions("p.csv"):
            assert None not in (*row, *row.values())

    fuzz(case)


def test_fuzz_nvidia_smi(monkeypatch):
    def case(draws):
        said = damaged_text(b"0, GPU-a0, 3, 0\n1, GPU-b1, 30000, [N/A]\n", draws)
        monkeypatch.setattr(subprocess, "run", lambda words, **_: subprocess.CompletedProcess(words, 0, said, ""))
        return "read" if len(gpus._all_gpus()) == 2 else "refused"

    fuzz(case)


@pytest.fixture
def _released():
    with tarfile.open(RECORDS / "0.1.0.tar.gz") as tar:
        tar.extractall(filter="data")


def damaged_json(content, draws):
    if draws.random() < 0.5:
        return mutated(content, draws, SIGNS)
    return json.dumps(reshaped(json.loads(content), draws)).encode()


@pytest.mark.usefixtures("_released")
def test_fuzz_what_status_and_report_read():
    folder = RunFolder("runs/campaigns/table/first")
    files = {
        path: path.read_bytes()
        for path in (folder.events, folder.result, folder.jobs / "1/job.json", folder.lease / "1")
    }

    def case(draws):
        damaged = draws.choice(list(files))
        for path, content in files.items():
            records = content.splitlines() if path == folder.events else [content]
            if path == damaged:
                at = draws.randrange(len(records))
                records[at] = damaged_json(records[at], draws)
            path.write_bytes(b"\n".join(records) + b"\n")
        status_table([status_of(folder)])
        results = results_of(folder.path.parent)
        as_csv(results), as_markdown(results)
        return "refused" if results.runs[0].notes else "read"

    fuzz(case)


@pytest.mark.usefixtures("_released")
def test_fuzz_the_events_that_a_resume_reads():
    folder = RunFolder("runs/on-formula-stopped")
    whole = folder.events.read_bytes().splitlines()

    def case(draws):
        lines, at = list(whole), draws.randrange(len(whole))
        lines[at] = damaged_json(lines[at], draws)
        folder.events.write_bytes(b"\n".join(lines))
        History.of(folder.read_events())

    fuzz(case)


@pytest.mark.usefixtures("_released")
def test_fuzz_a_campaigns_state():
    whole = (path := Path("runs/campaigns/table/_campaign/state.json")).read_bytes()

    def case(draws):
        path.write_bytes(damaged_json(whole, draws))
        read_state(path)

    fuzz(case)


@pytest.mark.usefixtures("_released")
def test_fuzz_a_study():
    whole = (path := Path("tuned.study/trials.json")).read_bytes()

    def case(draws):
        path.write_bytes(damaged_json(whole, draws))
        with closing(Study(path.parent)) as study:
            for trial in study.trials_of(*json.loads(whole)["trials"]):
                assert trial.problem or trial.steps_per_second > 0
                assert isinstance(trial.values, dict)

    fuzz(case)


@pytest.mark.usefixtures("_released")
def test_fuzz_results_by_class_and_tests():
    folder = RunFolder("runs/campaigns/table/first")
    save = [each for each in folder.read_events() if each["event"] == "checkpoint"][-1]
    scores = {"top1": 75.0, "val_samples": 4}
    test = Evaluation("a", "", None, "last", save["step"], save["time"], False, {"data.mean": 0}, scores, 9.0)
    classes = [ClassRow("a", 3, 4, 75.0, 100.0, 85.7), ClassRow("b", 1, 0, None, 0.0, 0.0)]
    mistakes = [ShownMistake("b/1.png", ["b"], ["a"], 0.9, "")]
    path = test.keep_in(folder, Breakdown(test.step, classes, mistakes, [[0, 0, 3], [1, 0, 1]], ""))
    files = {each: each.read_bytes() for each in (path, path.with_suffix("") / WHOLE)}

    assert "most confident mistakes" in as_page(results_of(folder.path))

    def case(draws):
        damaged = draws.choice(list(files))
        for path, content in files.items():
            path.write_bytes(damaged_json(content, draws) if path == damaged else content)
        results = results_of(folder.path)
        as_csv(results), as_markdown(results)
        return "refused" if "is left out" in as_page(results) else "read"

    fuzz(case)


def test_fuzz_the_curves_that_a_resume_reads():
    (board := RunBoard(Path("curves"), 0)).open()
    for step in range(1, 4):
        board.experiment.add_scalar("loss", 1.0, step)
    board.save()
    whole = (path := next(Path("curves").glob("*tfevents*"))).read_bytes()

    def case(draws):
        path.write_bytes(mutated(whole, draws))
        return "read" if [step for step, _ in _values_in(path.parent)] == [1, 2, 3] else "refused"

    fuzz(case)
