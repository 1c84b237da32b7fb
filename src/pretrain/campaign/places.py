"""Where a campaign lives. It follows from the file's path alone, so that cron and colleagues find the same place."""

import os
import re
from pathlib import Path

from pretrain.errors import InputError
from pretrain.paths import missing_path


class Places:
    def __init__(self, file: str | Path) -> None:
        self.given = str(file)
        self.file = Path(os.path.realpath(os.path.expanduser(file)))
        library = next((each for each in self.file.parents if each.name == "configs"), None)
        self.home = (library or self.file).parent
        """Jobs start here, and the file's relative paths do too."""
        self.default_folder = Path("runs", "campaigns", re.sub(r"[^\w.-]", "_", self.file.stem))
        own = self.home / self.default_folder / "_campaign"
        self.own, self.state, self.log = own, own / "state.json", own / "log"
        self.lease, self.inbox, self.scheduler_logs = own / "lease", own / "inbox", own / "scheduler"
        if os.path.isdir(self.file):
            raise InputError(f"{file} is a folder. Name a campaign file, such as configs/campaigns/demo.yaml.")
        if not (os.path.exists(self.file) or os.path.exists(self.state)):
            raise missing_path("the campaign file", Path(file).expanduser())
