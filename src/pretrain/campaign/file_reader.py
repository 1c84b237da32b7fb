"""Reads a campaign file into a table, and gathers all that is wrong with its form."""

import os
from collections.abc import Callable
from typing import NamedTuple

from pretrain.campaign.fields import CAMPAIGN_KEYS, line_of, read_keys
from pretrain.campaign.grids import TooLargeError, runs_of
from pretrain.campaign.table import CampaignPaths, Site, Table
from pretrain.errors import InputError, printable
from pretrain.settings.limits import MOST_PROBLEMS
from pretrain.settings.yaml_text import parse_yaml

_NEEDED = {"site": "site: local", "gpu_budget": "gpu_budget: 4", "runs": "runs: [{name: first, config: smoke}]"}


class Reading(NamedTuple):
    table: Table
    """All that could be made of the file. It is not to be run if there are problems."""
    site: Site
    problems: list[str]


def sound_table(paths: CampaignPaths, text: bytes, describe_site: Callable[[str], Site]) -> Table:
    table, _, problems = read_table(paths, text, describe_site)
    if problems:
        raise InputError("\n".join(problems))
    return table


def read_table(paths: CampaignPaths, text: bytes, describe_site: Callable[[str], Site]) -> Reading:
    content = parse_yaml(text, paths.given)
    if not isinstance(content, dict) or not content.keys() & _NEEDED:
        raise InputError(f"{paths.given} is no campaign file. It needs lines such as {', '.join(_NEEDED.values())}.")
    found: set[tuple[int, str]] = set()

    def problems() -> list[str]:
        return [printable(f"{paths.given}:{line}: {problem}") for line, problem in sorted(found)]

    def complain(line: int, problem: str) -> None:
        if len(found) >= MOST_PROBLEMS and (line, problem) not in found:
            raise InputError("\n".join([*problems(), "and more"]))
        found.add((line, problem))

    values = read_keys(content, CAMPAIGN_KEYS, complain)
    for key, example in _NEEDED.items():
        if content.get(key) is None:
            complain(line_of(content, key), f"{key} is missing. Add a line such as `{example}`.")
    values |= values.pop("end", {})
    values["site"] = os.path.expanduser(values.get("site", "local"))
    values["folder"] = os.path.normpath(os.path.expanduser(values.get("folder", paths.default_folder)))
    try:
        site = describe_site(values["site"])
    except InputError as error:
        site = Site()
        complain(line_of(content, "site"), str(error))
    try:
        runs = runs_of(values.pop("runs", []), values.pop("defaults", {}), site.gpus, complain)
    except TooLargeError as error:
        raise InputError(f"{paths.given}:{error}") from None
    values.setdefault("gpu_budget", max((run.size for run in runs.values()), default=1))
    table = Table(runs, scheduler=site.scheduler, **values)
    if table.stops_at(table.start or 0) <= (table.start or 0):
        complain(line_of(content, "end"), "end leaves no time after start and stop_before (5m unless you set it).")
    return Reading(table, site, problems())
