"""Real callers, and the fresh interpreters that they start."""

import signal
import sys
from pathlib import Path

import pytest
from jupyter_client.manager import start_new_kernel

from pretrain.api.process import call_in_child
from tests.commands import PATIENCE_SECONDS, TINY, Command, events, reached, result, wait_for

CONFIG = str(TINY[1])
SCRIPT = f"""
import gc, os, signal, sys, torch
import pretrain
from pretrain.training.modules import Pretraining

torch.set_num_threads(2)
(torch.ones(512, 512, requires_grad=True) @ torch.ones(512, 512)).sum().backward()
print("the script begins")
SCALE = 0

class Silent(Pretraining):
    def __init__(self, *args, offset: float = 0.0, **kwargs):
        super().__init__(*args, **kwargs)
        self.offset = offset

    def summed_loss(self, logits, targets):
        return SCALE * super().summed_loss(logits, targets) + self.offset * len(logits)

def state():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    process = signal.pthread_sigmask(signal.SIG_BLOCK, []), sys.stdout, sys.stderr, dict(os.environ), list(sys.path)
    of_torch = torch.get_num_threads(), torch.get_rng_state().tolist()
    return handlers, process, gc.isenabled(), gc.get_freeze_count(), of_torch

gc.disable(), gc.unfreeze()
before = state()
own = {{"class_path": Silent, "init_args": {{"offset": 7}}}}
result = pretrain.fit({CONFIG!r}, overrides={{"run_dir": "run", "model": own, "trainer.devices": 2}})
print(result["status"], state() == before)
"""


@pytest.mark.slow
def test_a_script_without_a_guard_trains_its_own_class_and_stays_as_it_was():
    Path("script.py").write_text(SCRIPT)
    lines = Command(script=Path("script.py").absolute()).wait(expect=0).output.splitlines()
    assert (lines[0], lines.count("the script begins"), lines[-1]) == ("the script begins", 1, "finished True")
    assert events("run", "metrics")[-1]["loss"] == pytest.approx(7)


FIRST_CELL = """
from __future__ import annotations
from collections.abc import Sequence
import lightning.pytorch as pl
import pretrain

class Greeting(pl.Callback):
    def __init__(self, words: Sequence[str]):
        self.words = words

    def on_train_start(self, trainer, pl_module):
        print(" ".join([*self.words, str(trainer.global_rank)]))

greeting = {"class_path": "__main__.Greeting", "init_args": {"words": ["hello", "from", "rank"]}}
given = {"run_dir": "run", "trainer.max_steps": 10**5, "trainer.callbacks": [greeting]}
"""


@pytest.mark.slow
def test_a_notebook_uses_its_own_class_shows_the_output_and_survives_an_interrupt(tmp_path, monkeypatch):
    for name in ("JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path))
    manager, client = start_new_kernel(startup_timeout=PATIENCE_SECONDS)

    def cell(code, interrupt_at=None):
        shown = []

        def show(message):
            shown.append(text := message["content"].get("text") or message["content"].get("evalue", ""))
            if interrupt_at and interrupt_at in text:
                wait_for(reached("run", 2))
                manager.interrupt_kernel()

        reply = client.execute_interactive(code, output_hook=show, timeout=PATIENCE_SECONDS)["content"]
        return reply.get("ename", reply["status"]), "".join(shown)

    try:
        assert cell(FIRST_CELL)[0] == "ok"
        ending, shown = cell(f"pretrain.fit({CONFIG!r}, overrides=given)", interrupt_at="hello from rank 0")
        assert ending == "KeyboardInterrupt", shown
        assert f"stopped at step {result('run')['step']:,} by SIGINT" in shown
        assert events("run", "checkpoint")[-1]["step"] == result("run")["step"]
        assert cell("print(pretrain.status('run')[0]['stopped_by'])") == ("ok", "user\n")
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


WORK = """
import multiprocessing, os, signal, sys, time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from pretrain.recovery.verdicts import Verdict

def greeting():
    return sys.modules["__main__"].Own().greet()

def greet_from_a_spawned_rank():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as ranks:
        return Verdict("finished", 0, ranks.submit(greeting).result())

def kill_the_caller():
    signal.signal(signal.SIGTERM, lambda *_: (Path("asked to stop").touch(), os._exit(0)))
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(60)
"""


@pytest.fixture
def work(tmp_path, monkeypatch):
    """A module of stand-ins for a run, which need no torch."""
    (tmp_path / "work.py").write_text(WORK)
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("work")
    del sys.modules["work"]


def test_a_notebooks_class_reaches_ranks_that_are_spawned_as_on_a_gpu(work, notebook):
    notebook("WORD = 'hello'\nclass Own:\n  def greet(self): return WORD")
    assert call_in_child(work.greet_from_a_spawned_rank, ["Own"]).summary == "hello"


def test_a_run_is_asked_to_stop_when_its_caller_is_killed(work, tmp_path):
    Path("script.py").write_text(
        "import sys; sys.path.append('.')\n"
        "import work; from pretrain.api.process import call_in_child; call_in_child(work.kill_the_caller)"
    )
    Command(script=tmp_path / "script.py", env={"TMPDIR": str(tmp_path)}).wait(expect=-signal.SIGKILL)
    wait_for(Path("asked to stop").exists)
