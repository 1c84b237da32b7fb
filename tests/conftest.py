import os
import shutil
import signal

import hypothesis
import pytest
import torch

from pretrain.cli.main import main
from pretrain.host.process import STOP_SIGNALS
from tests import commands, samples
from tests.launch.clusters import hosts_of

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("seeded")
torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    for item in items:
        if any(item.get_closest_marker(name) for name in ("cluster", "thorough", "gpu")):
            item.add_marker(pytest.mark.timeout(1800))  # all others have the one in pyproject.toml


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["PRETRAIN_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _own_folder_and_no_leftovers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGPIPE, *STOP_SIGNALS)}
    yield
    while commands.started:
        commands.started.pop().kill_all()
    changed = [number for number, handler in handlers.items() if signal.signal(number, handler) != handler]
    assert not changed, "a signal handler was left changed, which would hit some later test"


@pytest.fixture
def says(capsys):
    """All that a command says in this process. One that starts ranks is a dry run."""

    def run(*words, expect=0):
        dry_run = ["--dry_run"] * (words[0] in ("fit", "validate", "test", "predict"))
        status, said = main([*map(str, words), *dry_run]), "".join(capsys.readouterr())
        assert status == expect, said
        return said

    return run


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """A finished run. Read it only."""
    run_dir = tmp_path_factory.mktemp("tiny") / "run"
    commands.fit(run_dir, "--model.ema_decay", 0.9)
    return run_dir


@pytest.fixture(scope="session")
def on_fashion(tmp_path_factory):
    """Flags that train on 6,000 real images, without augmentation, and validate on 1,000."""
    folder = tmp_path_factory.mktemp("fashion")
    return [
        *("--data.train", samples.write_idx(folder, *samples.fashion("train", 6000), "train")),
        *("--data.val", samples.write_idx(folder, *samples.fashion("t10k", 1000), "t10k")),
        *("--data.image_size", 28, "--data.eval_crop", 1, "--data.augment.enabled", "false"),
    ]


@pytest.fixture
def slurm(tmp_path_factory):
    """A command prefix that runs on the head of a real two-node Slurm cluster."""
    commands.require(os.geteuid() == 0 and shutil.which("slurmctld"), "root and Debian's Slurm packages")
    testbed = ["env", f"STATE={tmp_path_factory.mktemp('slurm')}", commands.ROOT / "tests/testbed/slurm-up.sh"]
    with hosts_of(testbed):
        yield [*testbed, "run"]
