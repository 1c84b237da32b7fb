import re

import pytest

from pretrain.cli.main import COMMANDS
from pretrain.settings.keys import KEYS
from tests.manual.pages import PAGES
from tools.reference import pages


def test_the_reference_is_what_the_code_says_on_any_machine(monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setattr("pretrain.cli.data.usable_cores", lambda: 977)
    stale = [path.name for path, text in pages().items() if path.read_text() != text]
    assert not stale, "The help has changed. Run `make reference`."


def test_the_reference_explains_every_setting():
    assert set(re.findall(r"^\| `(\S+)` \|.*\| [^*].* \*\(", PAGES["reference/settings"].read_text(), re.M)) == set(
        KEYS
    )


@pytest.mark.parametrize("command", [name for name, command in COMMANDS.items() if command.module != "job"])
def test_the_reference_has_every_command(command):
    assert f"\n## pretrain {command}\n" in PAGES["reference/commands"].read_text()
