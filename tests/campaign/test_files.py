"""Campaign files, and `check`."""

import os
import subprocess
import time
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pretrain.campaign.checks import Checker
from pretrain.campaign.fields import CAMPAIGN_KEYS
from pretrain.campaign.file_reader import read_table
from pretrain.campaign.table import CampaignPaths, Site
from pretrain.cli.main import main
from pretrain.settings.layers import layers_from
from pretrain.settings.resolve import resolve
from tests.commands import PRETRAIN, ROOT, as_plain_user, pretrain, refusal

TOP = f"site: local\ngpu_budget: 2\ndefaults: {{config: '{ROOT}/tests/tiny.yaml', gpus: 0}}\n"


def table_in(file):
    paths = CampaignPaths(file)
    table, _, problems = read_table(
        paths, paths.read_file(), lambda site: Site("local" if site == "local" else "slurm")
    )
    assert problems == []
    return table


def write(text, name="t.yaml"):
    Path(name).write_text(text, encoding="utf-8", newline="")
    return name


def settings_of(table, name):
    return resolve(layers_from(table.arguments(table.runs[name]))).settings


@pytest.fixture
def check(capsys):
    def check(text, expect=2):
        status = main(["campaign", "check", write(text), "--quick"])
        output = "".join(capsys.readouterr())
        assert status == expect, output
        assert not Path("runs").exists()
        return output

    return check


def test_a_grid_and_its_fine_tunes():
    rows = """runs:
    - {from: pre, grid: {config: [finetune/cifar10, finetune/cifar100]}}
    - name: pre
      priority: 2
      owner: vision
      overrides: {model: {lr: 1}, trainer.max_steps: 5}
      grid:
        model.lr: [1e-3, 0.01]
        overrides: {long: {trainer.max_epochs: 9}}
        nodes: [2]
    - {name: again, from: pre-lr=0.01-long-nodes=2+cifar10, priority: 0}"""
    table = table_in(write(TOP + rows))
    first, second = "pre-lr=0.001-long-nodes=2", "pre-lr=0.01-long-nodes=2"
    tunings = [f"{parent}+{data}" for parent in (first, second) for data in ("cifar10", "cifar100")]
    assert list(table.runs) == [first, second, *tunings, f"{second}+cifar10+again"]
    settings = settings_of(table, first)
    assert (settings.model.lr, settings.trainer.max_epochs, settings.trainer.max_steps) == (0.001, 9, None)
    assert settings_of(table, tunings[3]).model.init_from == os.path.abspath(f"runs/campaigns/t/{second}")
    assert [(run.priority, run.owner, run.nodes) for run in table.runs.values()][1::5] == [
        (2, "vision", 2),
        (0, "vision", 1),
    ]


def test_it_reads_as_people_type_it(monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())
    text = "\ufeffsite: slurm\ngpu_budget: 2\nfolder: ~/my runs/\nend: 2031-03-09 08:00+09:00\nreservation: 1234\n"
    text += "hook: ~/tell 'two words'\nruns:\n- name: 1\n  walltime: 24:00:00\n  config: smoke\n  overrides:\n"
    text += "    data.train: ~/my data/{0..3}.tar\n    model.lr: 3e-4\n    time_limit: 1:00:00\n    data.val:\n"
    text += "    model.arch_kwargs.act_layer: '1'\n    trainer.precision: 16-mixed\n    model.fp32_modules: [a, 'b, c']"
    table = table_in(write(text.replace("\n", "\r\n"), "my table.yaml"))
    assert (table.folder, table.end, table.reservation) == (os.path.abspath("my runs"), 1930777200, "1234")
    assert (table.hook, table.runs["1"].walltime) == (["~/tell", "two words"], 86400)
    settings = settings_of(table, "1")
    assert settings.data.train == os.path.abspath("my data/{0..3}.tar")
    assert (settings.model.lr, settings.time_limit) == (3e-4, "1:00:00")
    assert (settings.model.arch_kwargs["act_layer"], settings.model.fp32_modules) == ("1", ["a", "b, c"])
    assert resolve(Checker(CampaignPaths("my table.yaml"), table).layers(table.runs["1"])).settings == settings


def test_it_reads_in_utf_16_too():
    text = TOP + "runs: [{name: a, owner: 山田}]"
    clean = table_in(write(text))
    Path("t.yaml").write_text(text, encoding="utf-16", newline="\r\n")
    assert table_in("t.yaml") == clean


def test_names_and_accounts_stay_as_typed():
    rows = "account: 0123\nruns: [{name: 007, owner: 山田\u3000太郎, grid: {model.nesterov: {yes: true, no: false}}}]"
    table = table_in(write(TOP + rows))
    assert (table.account, list(table.runs)) == ("0123", ["007-yes", "007-no"])
    assert table.runs["007-no"].owner == "山田\u3000太郎"


def test_overrides_mean_what_they_do_in_a_config():
    settings = """{trainer.callbacks: null, model.arch_kwargs: {clip: .inf, eps: 1e-6, name: 'null', until: 1:00:00},
        data.val: {class_path: a.B, init_args: {root: '~/a #1'}}, data.val.init_args.also: '1e3'}"""
    table = table_in(write(f"{TOP}runs: [{{name: a, overrides: {settings}}}]"))
    flags = [
        f"--config={ROOT}/tests/tiny.yaml",
        f"--config={write(settings, 'a.yaml')}",
        "--run_dir=runs/campaigns/t/a",
    ]
    assert settings_of(table, "a") == resolve(layers_from(flags)).settings


@given(st.datetimes(datetime(2000, 1, 1), datetime(2999, 1, 1)), st.integers(-720, 840), st.sampled_from(" T"))
def test_a_moment_is_read_with_its_zone(moment, minutes, separator):
    moment = moment.replace(second=0, microsecond=0, tzinfo=timezone(timedelta(minutes=minutes)))
    assert CAMPAIGN_KEYS["end"](moment.isoformat(separator, "minutes")) == {"end": moment.timestamp()}


def test_all_problems_of_all_rows_are_told_at_once_with_their_lines(check):
    rows = {
        "{name: a, nodse: 2}": "there is no key nodse here. Did you mean nodes?",
        "{name: a}": "line 5 already has a run named a",
        "{name: b, gpus: 4}": "b: it needs 4 GPUs, and gpu_budget is 2",
        "{name: c, from: c}": "these start from each other in a circle: c -> c",
        "{name: e, from: bb}": "from: there is no run named bb. Did you mean b?",
        "{name: f, config: smoek}": "f: there is no config named smoek. Did you mean smoke?",
        "{name: g, grid: {model.lrr: [1, 2]}}": "there is no setting model.lrr. Did you mean model.lr? (g-lrr=1, ",
        "{name: h, overrides: {data.val: no/where}}": "h: data.val: ",
        "{name: ../i}": "name must be letters",
        "{name: j, walltime: 90}": "walltime must be like 90s",
        "{name: k, model.lr: 1}": "there is no key model.lr here. A setting of training belongs under",
        "{name: l, overrides: {run_dir: x}}": "l: run_dir cannot be an override",
        "{name: m, grid: {model.lr: 0.1}}": "the grid needs a list of values for model.lr",
        "{name: n, grid: {data.val: [a/x, b/x]}}": "its grid makes n-val=x twice",
        "{name: o, nodes: 2}": "o: it asks for 2 nodes, and the site local has one",
        "{name: p, memory: 64}": "there is no key memory here. Did you mean memory_gb?",
        "{name: q, takes: '1.5'}": "takes must be like 90s",
        "{name: r, nodes: 1000000}": "nodes must be a whole number from 1 to 100,000",
        "{name: s, overrides: {data.val.init_arg.a: 1}}": "data.val takes a class_path and init_args, not init_arg.",
        "{owner: me}": "this run has no name",
    }
    output = check(TOP + "runs:\n" + "".join(f"- {row}\n" for row in rows))
    assert [text for line, text in enumerate(rows.values(), 5) if f"t.yaml:{line}: {text}" not in output] == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is no campaign file"),
        ("model: {lr: 1}", "is no campaign file"),
        (TOP + "gpu_budget: 3", "t.yaml:4: 'gpu_budget' is already on line 2"),
        (TOP + "runs: {name: a}", "t.yaml:4: runs must be a list of runs"),
        (TOP + "runs: [{name: a}]\nend: 08:00:00", "t.yaml:5: end must be a date and a time"),
        (TOP + "runs: [{name: a}]\nend: 2020-01-01 08:00", "has passed"),
        (TOP + f"runs: [{{name: a}}]\nfolder: {'a' * 300}", "File name too long"),
        (TOP + "runs: [{name: a}]\nhook: ./tell", "the hook ./tell is missing"),
        (TOP.replace("local", "slurn") + "runs: [{name: a}]", "t.yaml:1: there is no site slurn"),
        (TOP.replace("local", "slurm") + "runs: [{name: a}]", "it has no walltime"),
        (
            TOP + f"runs:\n- grid: {{a: &x {list(range(99))}, b: *x, c: *x, d: *x}}",
            "t.yaml:5: this row makes it 96,059,601",
        ),
        (TOP + "runs: [{name: a}]\nend: 1970-01-01 00:00Z", "t.yaml:5: end must be a date and a time"),
        (TOP + "runs: [{name: a}]\nstart: 2031-03-09 08:00.5", "t.yaml:5: start must be a date and a time"),
        (TOP + "runs: [{name: a, from: b}, {name: b, from: c}, {name: c, from: a}]", "circle: a -> b -> c -> a"),
        (TOP + "runs:\n- name: a\n  overrides:\n    model.lr: 1\n    model: {lr: 2}", "t.yaml:8: model.lr is already"),
        (TOP + "runs:\n- grid:\n    overrides:\n      a:\n        model.lrr: 1", "t.yaml:8: there is no setting"),
        (TOP + "runs:\n- &a {nmae: a}\n- {<<: *a, name: b}", "t.yaml:5: there is no key nmae"),
        (TOP + f"runs: [{{grid: { ({f'k{at}': [1] for at in range(51)}) }}}]", "t.yaml:4: this grid has 51 keys"),
        (TOP + f"runs: [{{config: {'a' * 9000}, grid: {{a: &x {list(range(99))}, b: *x}}}}]", "characters of configs"),
        (
            TOP + "runs:\n" + "".join(f"- {{name: a{at}, from: a{at + 1}}}\n" for at in range(130)) + "- name: a130",
            "chain",
        ),
        (TOP + "runs:\n" + "- {nmae: a}\n" * 60, "and more"),
    ],
    ids=lambda text: text[-30:],
)
def test_a_faulty_file_is_refused(check, text, message):
    assert message in check(text)


def test_a_pipe_is_not_waited_for(capsys):
    os.mkfifo("t.yaml")
    assert main(["campaign", "check", "t.yaml"]) == 2
    assert "t.yaml is not a regular file" in capsys.readouterr().err


def test_closed_folders_are_named():
    for name in ("data/train", "shared"):
        Path(name).mkdir(parents=True)
    write(TOP + "folder: shared/runs\nruns: [{name: a, overrides: {data.train: data/train}}, {name: b}]")
    Path("data").chmod(0)
    Path("shared").chmod(0o555)
    command = [*as_plain_user(), *PRETRAIN, "campaign", "check", "t.yaml", "--quick"]
    said = subprocess.run(command, capture_output=True, text=True).stderr
    assert f"a: data.train: cannot enter {Path('data').absolute()}" in said
    assert "a, b: run_dir shared/runs/NAME: cannot write to shared" in said


def test_models_and_data_are_tried_also_for_fine_tunes_whose_weights_are_yet_to_come():
    rows = """runs:
    - {name: good}
    - {name: typo, overrides: {model.arch: vit_tny_patch16_224}}
    - {name: tuned, from: good, overrides: {model.init_from_step: best}, grid: {data.global_batch_size: [10, 999]}}"""
    first, second = refusal("campaign", "check", write(TOP + rows)).splitlines()[1:]
    assert first.startswith("t.yaml:6: typo: ")
    assert second.startswith("t.yaml:7: good+tuned-global_batch_size=999: data.train has 120 images")


def test_the_plans_warnings_and_notes_are_shown_once_for_all_their_runs():
    starved = "import sys, pretrain.cli.main as cli, pretrain.training.logging.plan as plan"
    Path("starved.py").write_text(
        f"{starved}; plan.starvation_warning = lambda *_: 'the GPUs starve'; sys.exit(cli.main())"
    )
    rows = "runs: [{name: a}, {name: b, from: a, overrides: {model.warmup_steps: 99}, grid: {model.lr: [1, 2]}}]"
    command = pretrain("campaign", "check", write(TOP + rows), script="starved.py")
    summary, warning, note = command.output.splitlines()[:3]
    assert summary.endswith("; 1 warning and 1 note")
    assert warning == "warning: t.yaml:4: a, a+b-lr=1, a+b-lr=2: the GPUs starve"
    assert note.startswith("note: t.yaml:4: a+b-lr=1, a+b-lr=2: the run ends within its warm-up")


def test_the_work_is_set_against_the_window(check):
    rows = "runs: [{name: a, gpus: 2, takes: 3h}, {name: b, from: a, takes: 2h}, {name: c}]"
    output = check(
        f"{TOP}start: {time.strftime('%Y', time.gmtime(time.time() + 10**8))}-01-01 00:00\nend: 4h\n{rows}", 0
    )
    assert "8 GPU-hours to go, and 1 run of unknown length; there is time for 7.8 GPU-hours, so not all" in output
    assert "a+b will not finish before the campaign's end: it needs 1:05:00 more" in output


@pytest.mark.parametrize(
    ("name", "runs"), [("demo", 6), ("grid-search", 24), ("lab", 89), ("objectives", 18), ("objectives-demo", 13)]
)
def test_the_shipped_tables_lack_nothing_but_the_labs_data(name, runs):
    file = ROOT / f"configs/campaigns/{name}.yaml"
    table = table_in(file)
    checker = Checker(CampaignPaths(file), table)
    problems = {each for run in table.runs.values() for each in (*checker.of_request(run), *checker.of_run(run))}
    assert (len(table.runs), CampaignPaths(file).home) == (runs, ROOT.resolve())
    assert [each for each in problems if "/data/imagenet" not in each] == []


def test_the_scripts_own_actions_are_unknown_to_a_user(capsys):
    with pytest.raises(SystemExit):
        main(["campaign", "job"])
    assert "invalid choice" in capsys.readouterr().err
