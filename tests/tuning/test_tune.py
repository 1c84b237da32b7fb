"""Real trials. A pause before each micro-batch makes large ones faster by far more than any noise."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from pretrain.cluster.ranks import free_port
from pretrain.errors import InputError
from pretrain.settings.layers import config_words, layers_from
from pretrain.settings.resolve import resolve
from pretrain.tuning.output import Output
from tests.commands import IMPORTING_TESTS, PRETRAIN, TINY, Command, events, pretrain, refusal, require, result
from tests.faults import fault
from tests.tuning.probes import probe

PAUSED = [*TINY, *fault("Slow", step_seconds=0.03), "--search", "data.micro_batch_size", "--budget", "70s"]
POOR = [*PAUSED, "--data.global_batch_size", 8, "--data.micro_batch_size", 1]


def tuned(path="tuned.yaml"):
    return yaml.safe_load(Path(path).read_text())


def trials():
    path = Path("tuned.study/trials.json")
    return (
        [each for study in json.loads(path.read_text())["trials"].values() for each in study] if path.exists() else []
    )


def test_it_prunes_what_hangs_or_does_not_fit_and_writes_a_config_that_fit_takes():
    trouble = [*fault("SmallMemory", images=4), *probe("HangsAt", images=2)]
    output = pretrain("tune", *POOR, *trouble, "--run_dir", "run").output
    problems = {each["values"]["data.micro_batch_size"]: each["problem"] for each in trials()}
    assert ("out of memory" in problems[8], "no progress for" in problems[2], problems[4]) == (True, True, "")
    assert [line.split()[0] for line in output.splitlines()[:2]] == ["hardware", "defaults"]
    assert output.count("again") >= 2
    assert "of the time" in output
    assert sorted(path.name for path in Path().iterdir()) == ["tuned.study", "tuned.yaml"]
    pretrain("fit", "--config", "tuned.yaml", "--trainer.max_steps", 2, "--trainer.limit_val_batches", 0)
    assert (events("run", "attempt_start")[0]["micro_batch"], result("run")["status"]) == (4, "finished")


def test_a_stopped_study_goes_on_and_has_one_writer():
    first = Command("tune", *POOR).until(trials)
    os.kill(first.pid, signal.SIGTERM)
    assert "The same command continues" in first.wait(expect=75).output
    assert not first.processes()
    assert not Path("tuned.yaml").exists()
    second = Command("tune", *POOR)
    second.until(lambda: "goes on from" in second.output)
    assert "is in use by process" in refusal("tune", *POOR)
    second.wait(expect=0)
    assert sorted(each["values"]["data.micro_batch_size"] for each in trials()) == [2, 4, 8]
    assert tuned()["data"]["micro_batch_size"] == 8


def test_with_nothing_to_gain_it_says_so_names_the_data_and_changes_nothing():
    slow = "{class_path: tests.extensions.Stripes, init_args: {classes: 4, instances: 9, seconds: 0.01}}"
    flags = ["--search", "speed.bucket_mb", "--budget", "1m", *probe("Keeper")]
    flags += ["--objective.class_path", "tests.objectives.own.Taught"]  # with views of its own, and no logits
    output = pretrain("tune", *TINY, "--data.train", slow, *flags).output
    assert "no gain" in output
    assert not Path("kept").exists()
    assert "limit      data" in output
    assert tuned().keys() == {"extends", "objective", "data", "trainer"}


def test_one_tuner_starts_all_ranks_and_defaults_that_do_not_fit_are_not_the_end():
    layout = ["--trainer.devices", 2, "--data.global_batch_size", 4, *fault("SmallMemory", images=1)]
    output = pretrain("tune", *PAUSED, *layout).output
    assert all(words in output for words in ("2 ranks", "the defaults fail", "and communication"))
    assert tuned()["data"]["micro_batch_size"] == 1


@pytest.mark.slow
def test_one_tuner_a_node_goes_on_when_a_trial_hangs_on_the_second():
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    flags = [*POOR, "--trainer.num_nodes", 2, *probe("HangsAt", images=4, rank=1)]
    first, second = (Command("tune", *flags, env={**meeting, "NODE_RANK": rank}) for rank in "01")
    assert "pruned" in first.wait(expect=0).output
    assert second.wait(expect=0).output == ""
    assert (tuned()["data"]["micro_batch_size"], "num_nodes" in tuned()["trainer"]) == (2, False)


def test_a_signal_ends_a_tuner_whose_partner_has_died():
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    first, second = (Command("tune", *POOR, "--trainer.num_nodes", 2, env={**meeting, "NODE_RANK": n}) for n in "01")
    first.until(lambda: "defaults" in first.output)
    os.kill(second.pid, signal.SIGKILL)
    os.kill(first.pid, signal.SIGTERM)
    assert "tuner 1 has been silent" in first.wait(expect=1).output


def _output(flags):
    return Output(Path("tuned.yaml"), config_words(flags), resolve(layers_from(flags)))


def test_a_mapping_that_a_flag_clears_stays_clear():
    flags = [*map(str, TINY), "--model.arch_kwargs", "null"]
    _output(flags).write({}, [])
    assert resolve(layers_from(["--config", "tuned.yaml"])).settings == resolve(layers_from(flags)).settings
    with pytest.raises(InputError, match=r"both clear and set model\.arch_kwargs"):
        _output([*flags, "--model.arch_kwargs.depth", "1"])


@pytest.mark.cluster
@pytest.mark.thorough
@pytest.mark.parametrize("launcher", ["torchrun", "mpirun", "srun"])
def test_a_tuner_on_every_rank(launcher, request):
    if launcher == "srun":
        command = [*request.getfixturevalue("slurm"), "srun", "-N2", "-n2", *PRETRAIN]
    elif launcher == "mpirun":
        require(shutil.which("mpirun.openmpi"), "Debian's openmpi-bin")
        command = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", "2", *PRETRAIN]
    else:
        command = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--standalone",
            "--nproc-per-node=2",
            "-m",
            "pretrain",
        ]
    command = list(map(str, [*command, "tune", *POOR, "--budget", "2m", *fault("SmallMemory", images=2)]))
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, env=IMPORTING_TESTS)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("hardware   2 ranks") == 1
    assert tuned()["data"]["micro_batch_size"] == 2


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--budget", "soon"], "like 90s"),
        (["--budget"], "needs a value"),
        (["--budget", "0.01s"], "Raise --budget"),
        (["--search", "model.lr"], "only changes speed"),
        (["--output", "tuned"], "such as tuned.yaml"),
        (["--output", "mine.yaml"], "did not write it"),
        (["--output", "mine.yaml", "--config", "mine.yaml"], "one of the configs"),
        (["--output", "newer.yaml"], "newer pretrain"),
        (["--model.arch", "vit_tinny_patch16_224"], "Did you mean vit_tiny"),
    ],
)
def test_refusals(flags, words):
    Path("mine.yaml").write_text("seed_everything: 1")
    Path("newer.study").mkdir()
    Path("newer.study/trials.json").write_text('{"format": 2}')
    assert words in refusal("tune", *TINY, *flags)
    assert Path("mine.yaml").read_text() == "seed_everything: 1"
