import re

from pretrain import errors
from tests.commands import ROOT

PAGE = (ROOT / "docs/troubleshooting.md").read_text()
FIRST_CELLS = re.findall(r"^\| (.+?) \|", PAGE, re.MULTILINE)


def test_each_message_that_the_page_quotes_is_in_the_source():
    files = [*(ROOT / "src").rglob("*.py"), *(ROOT / "launch").rglob("*.sh")]
    source = "\n".join(path.read_text() for path in files)
    messages = [message for cell in FIRST_CELLS for message in re.findall("`(.+?)`", cell)]
    assert len(messages) > 40
    assert [part for message in messages for part in message.split("…") if part.strip() not in source] == []


def test_the_page_has_each_exit_status():
    statuses = {value for name, value in vars(errors).items() if name.startswith("EXIT_")}
    assert {int(cell) for cell in FIRST_CELLS if cell.isdecimal()} == statuses
