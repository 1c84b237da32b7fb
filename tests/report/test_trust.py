"""Run folders may be a stranger's, or edited by hand."""

import json
import sys
from pathlib import Path

import pytest

from pretrain.cli.main import main
from pretrain.settings.keys import nested
from pretrain.settings.yaml_text import dump_yaml
from tests.report import folders


def test_nothing_that_a_run_names_is_imported(monkeypatch, capsys):
    Path("planted.py").write_text("open('imported', 'w').close()\nclass Thing: ...")
    monkeypatch.syspath_prepend(Path.cwd())
    spec = {"class_path": "planted.Thing"}
    settings = {"model.class_path": "planted.Thing", "data.train": spec, "trainer.callbacks": [spec]}
    folders.run("runs/a", settings=settings)
    folders.fine_tune("runs/b", "runs/a", settings=settings | {"data.val": spec})
    Path("runs/a/config.yaml").write_text(dump_yaml(nested(settings)))
    Path("runs/b/config.yaml").write_text("!!python/object/apply:planted.Thing []")
    for command in (["status"], *(["report", "--format", each] for each in ("markdown", "csv", "html"))):
        assert main([*command, "runs"]) == 0
    assert "Thing" in capsys.readouterr().out
    assert "planted" not in sys.modules
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    "result", [[], {"format": "2"}, {"format": 99}, {"step": "12"}, {"status": 1}, {"interventions": [{"step": 1}]}]
)
def test_a_result_that_is_not_ours_is_unreadable_and_stops_no_other(result, capsys):
    folders.run("runs/good")
    folders.run("runs/odd")
    Path("runs/odd/result.json").write_text(json.dumps(result))
    for command in ("status", "report"):
        assert main([command, "runs"]) == 0
        assert "unreadable" in capsys.readouterr().out


@pytest.mark.parametrize("command", ["status", "report", "stop"])
def test_the_home_of_nobody_is_a_missing_folder(command, capsys):
    assert main([command, "~no-such-user/runs"]) == 2
    assert "does not exist" in capsys.readouterr().err
