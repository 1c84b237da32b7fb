"""Where a campaign lives. It follows from the file's path alone, so that cron and colleagues find the same place."""

import os
import re
from pathlib import Path

from pretrain.errors import InputError
from pretrain.paths import missing_path, user_path


class Places:
    def __init__(self, file: str | Path) -> None:
        self.given = str(file)
        self.file = Path(os.path.realpath(os.path.expanduser(file)))
        self.home = _home_of(self.file)
        """Jobs start here, and the file's relative paths do too."""
        self.default_folder = _folder_of(self.file)
        own = self.home / self.default_folder / "_campaign"
        self.own, self.state, self.log = own, own / "state.json", own / "log"
        self.lease, self.inbox, self.scheduler_logs = own / "lease", own / "inbox", own / "scheduler"
        if os.path.isdir(self.file):
            raise InputError(f"{file} is a folder. Name a campaign file, such as configs/campaigns/demo.yaml.")
        if not (os.path.exists(self.file) or os.path.exists(self.state)):
            raise missing_path("the campaign file", user_path(file))

    def refuse_namesake(self, of_the_state: str) -> None:
        """Two files, such as configs/a/t.yaml and configs/b/t.yaml, must not pass for one campaign."""
        other = Path(of_the_state)
        shares_the_place = (_home_of(other), _folder_of(other)) == (self.home, self.default_folder)
        if shares_the_place and other != self.file and os.path.isfile(other):
            raise InputError(f"{self.home / self.default_folder} belongs to {other}. Give {self.given} another name.")


def _home_of(file: Path) -> Path:
    return next((each for each in file.parents if each.name == "configs"), file).parent


def _folder_of(file: Path) -> Path:
    return Path("runs", "campaigns", re.sub(r"[^\w.-]", "_", file.stem))
