"""The wheel, in an environment of its own outside the checkout. The image's build proves its list of dependencies."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from pretrain import __version__
from tests.commands import ROOT, result


def _run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def _files(folder, root):
    return {path.relative_to(root) for path in (root / folder).rglob("*") if path.is_file()}


@pytest.mark.slow
def test_the_wheel_installs_writes_out_its_files_and_trains(tmp_path):
    pip = [sys.executable, "-m", "pip", "--isolated", "--quiet"]
    _run(*pip, "wheel", "--no-deps", "--no-build-isolation", "--no-index", ROOT)
    venv.create("env")
    _run(*pip, "--python", "env/bin/python", "install", "--no-deps", "--no-compile", *Path().glob("*.whl"))
    # torch is gigabytes, so the dependencies are borrowed. A .pth file does not follow those of the folder it names.
    (packages,) = Path("env").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python, pretrain = (["env", "-u", "PYTHONPATH", f"env/bin/{name}"] for name in ("python", "pretrain"))

    assert _run(*python, "-c", "import pretrain; print(pretrain.__file__)").startswith(str(tmp_path))
    assert _run(*pretrain, "--version") == _run(*python, "-m", "pretrain", "--version") == f"pretrain {__version__}\n"
    _run(*pretrain, "init", ".")
    for folder in ("configs", "launch"):
        assert _files(folder, tmp_path) == _files(folder, ROOT)
    assert "usage" in _run("launch/submit.sh", "--help")
    _run(*pretrain, "fit", "--config", "configs/smoke.yaml", "--trainer.max_steps", "2", "--model.warmup_steps", "1")
    assert result("runs/smoke")["status"] == "finished"
    _run(*pretrain, "report", "runs", "--output", "report.html")
    assert "<svg" in Path("report.html").read_text()
