"""Reads event files as users do: through the `tensorboard` command, whose default loader is written in Rust."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def accumulated(folder):
    """Without a server, by the reader that scripts use."""
    return EventAccumulator(str(folder)).Reload()


class Board:
    def __init__(self, url):
        self.url = url

    def ask(self, route, **query):
        with build_opener(ProxyHandler({})).open(f"{self.url}data/plugin/{route}?{urlencode(query)}") as answer:
            return json.load(answer)

    def curves(self, run):
        tags = self.ask("scalars/tags").get(run, ())
        points = {tag: [tuple(each[1:]) for each in self.ask("scalars/scalars", run=run, tag=tag)] for tag in tags}
        return {tag: each for tag, each in points.items() if each}

    def hparams(self):
        query = {"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 9}
        return {
            each["name"]: each
            for each in self.ask("hparams/session_groups", request=json.dumps(query))["sessionGroups"]
        }

    def marks(self, run):
        tags = self.ask("text/tags").get(run, ())
        texts = (each for tag in tags for each in self.ask("text/text", run=run, tag=tag))
        return sorted((each["step"], re.sub(r"<.*?>", "", each["text"]).strip()) for each in texts)


@contextmanager
def tensorboard(logdir, is_fast=True):
    command = [sys.executable, "-m", "tensorboard.main", "--logdir", logdir, "--port=0", "--host=127.0.0.1"]
    command += ["--reload_interval=1", *["--load_fast=false"] * (not is_fast)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            said = ""
            while not (url := re.search(r"http://127\S+/", said)):
                line = server.stderr.readline()
                assert line, said
                said += line
            assert ("experimental fast data loading" in said) == is_fast, said
            yield Board(url[0])
        finally:
            server.terminate()
