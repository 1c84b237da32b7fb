"""What the scripts in launch/ ask of the container for a campaign."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import suppress

from pretrain.campaign.checks import Checker
from pretrain.campaign.file_reader import read_table
from pretrain.campaign.state import read_state
from pretrain.campaign.table import CampaignPaths, Site
from pretrain.errors import InputError
from pretrain.jobs.paths import paths_to_bind
from pretrain.jobs.records import USER_STOPPED, begin_job, result_version, stopped_since
from pretrain.runs.folder import RunFolder
from pretrain.settings.layers import layers_from
from pretrain.settings.resolve import resolve


def main(action: str, first: str, *rest: str) -> int:
    from pretrain.cli.job import print_list

    if action == "job":
        return _train_on_this_server(first, list(rest))
    paths = CampaignPaths(first)
    os.chdir(paths.home)
    return print_list(dict.fromkeys(_needs(paths, rest[0])))


def _needs(paths: CampaignPaths, kind: str) -> Iterator[str]:
    """The `folder` of the runs, the `configs` by their words, or the `inputs`. What is wrong is for others to say."""
    if kind == "folder" and (state := read_state(paths.state)) and state.serial:
        yield os.path.abspath(state.table.folder)
        return
    with suppress(InputError):
        table = read_table(paths, paths.read_file(), lambda _: Site()).table
        if kind == "folder":
            yield os.path.abspath(table.folder)
        elif kind == "configs":
            yield from (word for run in table.runs.values() for word in run.configs)
        else:
            yield from (os.path.abspath(os.path.expanduser(word)) for word in table.hook[:1])
            checker = Checker(paths, table)
            for run in table.runs.values():
                with suppress(InputError):
                    yield from paths_to_bind(resolve(checker.layers(run)).settings)


def _train_on_this_server(job_id: str, arguments: list[str]) -> int:
    """`pretrain fit`, with the record that a scheduler's job would leave."""
    from pretrain.cli import train

    run = RunFolder(str(resolve(layers_from(arguments)).settings.run_dir))
    folder, record = begin_job(run, "local", job_id, job_id, [socket.gethostname()])
    before = result_version(run)
    record.status = train.main("fit", arguments)
    record.ended, record.outcome = time.time(), f"it ended with status {record.status}"
    if stopped_since(run, before) == "user":
        record.outcome = USER_STOPPED
    record.write(folder)
    return record.status
