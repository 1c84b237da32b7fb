"""`pretrain campaign check`: all that can be known to go wrong, before anything is submitted."""

import io
import json
import re
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import replace

from pretrain.campaign.checks import Checker, Finding, as_lines
from pretrain.campaign.file_reader import read_table
from pretrain.campaign.mismatches import Mismatches
from pretrain.campaign.schedulers.reasons import HUB_IS_BUSY
from pretrain.campaign.schedulers.shell import Shell
from pretrain.campaign.state import State, state_of
from pretrain.campaign.status import lines_of, outlook
from pretrain.campaign.table import CampaignPaths, Run
from pretrain.cluster.job import Job
from pretrain.cluster.layout import choose_layout
from pretrain.cluster.ranks import Rank
from pretrain.errors import EXIT_FINISHED, InputError, RunError, counted, printable
from pretrain.recovery.verdicts import Verdict, verdict_of
from pretrain.runs.folder import RunFolder
from pretrain.settings.data import MEASURABLE
from pretrain.settings.keys import flat_values
from pretrain.settings.layers import Assignment, Layer
from pretrain.settings.limits import MOST_PROBLEMS
from pretrain.settings.measuring import measured_values
from pretrain.settings.resolve import resolve
from pretrain.settings.schema import FOR_TRAINING
from pretrain.supervisor.heartbeat import Heartbeat
from pretrain.supervisor.signals import StopSignals

_REMARK = re.compile(r"(?m)^(warning|note) +(warning: )?(.*(?:\n .*)*)")
"""In a plan."""
_NEED_WEIGHTS = ("model.init_from", "model.keep_head", "model.class_names", "model.class_order")
# A dry run has no more to say about these than the settings' own checks, so a grid over them takes only one.
_HARMLESS = ("run_dir", "seed_everything", "model.lr", "model.min_lr", "model.warmup_lr", "model.weight_decay")


def check(paths: CampaignPaths, shell: Shell, quick: bool, new_runs: bool) -> int:
    table, site, problems = read_table(paths, paths.read_file(), shell.describe_site)
    state, checker, now = state_of(paths), Checker(paths, table), time.time()
    problems += [f"{paths.given}: {problem}" for problem in checker.of_campaign(state, now)]
    known = state.table.runs if state and new_runs else {}
    changed = [run for run in table.runs.values() if run.name not in known or known[run.name].work != run.work]
    findings = [(run, problem) for run in table.runs.values() for problem in checker.of_request(run)]
    faults = list(checker.of_runs(changed))
    postponed: dict[str, str] = {}
    remarks: dict[str, list[Finding]] = {"warning": [], "note": []}
    mismatches = Mismatches(paths, table, state.entries if state else {})
    for run in changed:
        comparison = mismatches.of(run.name)
        remarks["warning"] += [(run, each) for each in comparison.warnings]
        remarks["note"] += [(run, comparison.outlook)] * bool(comparison.outlook and not new_runs)  # `run` tells it
        if comparison.refusal:  # one row is no reason to hold up a campaign that has begun
            (remarks["warning"] if state else faults).append((run, comparison.refusal))
    if is_thorough := site.may_load_torch and not quick and len({problem for _, problem in faults}) < MOST_PROBLEMS:
        faulty = {run.name for run, _ in faults} | {run.name for run in changed if mismatches.of(run.name).refusal}
        faults += _dry_runs(mismatches, changed, faulty, postponed, remarks)
    if problems := problems + as_lines(paths.given, findings + faults):
        count = f"{counted(len(problems), 'problem')}:\n" * (len(problems) > 1)
        raise InputError(count + "\n".join(map(printable, problems)))
    if postponed:
        rest = "The runs that need no such weights have no problems. --quick does not ask the hub."
        raise RunError("\n".join([*postponed.values(), rest]))
    state = replace(state, table=table) if state else State(table, now)
    tunings = sum(run.parent is not None for run in table.runs.values())
    lines = [f"{label}: {line}" for label, each in remarks.items() for line in as_lines(paths.given, each)]
    if not is_thorough:
        lines.append("this was a quick check: the models and the contents of the data were not checked")
    lines += outlook(state, lines_of(paths, state), now)
    counts = [(sum(line.startswith(f"{label}: ") for line in lines), label) for label in remarks]
    verdict = " and ".join(counted(*each) for each in counts if each[0]) or "no problems"
    print(f"{paths.given}: {counted(len(table.runs), 'run')}, of which {tunings:,} start from another; {verdict}")
    for line in lines:
        print(printable(line))
    return EXIT_FINISHED


def _dry_runs(
    mismatches: Mismatches,
    runs: list[Run],
    faulty: set[str],
    postponed: dict[str, str],
    remarks: dict[str, list[Finding]],
) -> Iterator[Finding]:
    """`postponed` gets the weights that the hub would not give. That is no fault of the runs that need them."""
    checker, table, found = mismatches.checker, mismatches.table, dict[str, tuple[str, str]]()
    for run in runs:
        if run.parent in faulty:
            faulty.add(run.name)
        if run.name in faulty:
            continue
        has_begun = bool(RunFolder(table.run_dir(run.name)).checkpoint_steps())
        try:
            if has_begun:
                layers = [*checker.layers_with_weights(run), mismatches.paths_as_trained(run.name)]
            else:
                layers = _with_parents_model(checker, run)
            values = flat_values(resolve(layers).settings)
        except InputError as error:
            yield run, str(error)
            continue
        if (weights := json.dumps([values["model.init_from"], values["objective.teacher"]])) in postponed:
            continue
        kind = json.dumps([run.size, {key: values[key] for key in values if has_begun or key not in _HARMLESS}])
        if kind not in found:
            found[kind] = _dry_run(run, layers)
        problem, plan = found[kind]
        if HUB_IS_BUSY in problem:
            postponed[weights] = problem
        elif problem:
            faulty.add(run.name)
            yield run, problem
        for label, is_warning, text in _REMARK.findall(plan):
            remarks["warning" if is_warning else label].append((run, " ".join(text.split())))


def _with_parents_model(checker: Checker, run: Run) -> list[Layer]:
    """A fine-tune's weights are not there yet, so it is tried on its parent's model without them."""
    if run.parent is None:
        return checker.layers(run)
    parent = resolve(_with_parents_model(checker, checker.table.runs[run.parent]))
    theirs, measured = parent.settings, measured_values(parent, {})
    own = [[each for each in layer if not each.key.startswith(_NEED_WEIGHTS)] for layer in checker.layers(run)]
    # Its own first weights may be all that names its model.
    keys = ("model.init_from", "model.init_from_part") if theirs.model.init_from else FOR_TRAINING
    values = flat_values(theirs) | measured
    pixels = [f"data.{name}" for name in MEASURABLE if measured or theirs.data.value_range]
    return [[Assignment(key, values[key], run.parent) for key in dict.fromkeys([*keys, *pixels])], *own]


def _dry_run(run: Run, layers: list[Layer]) -> tuple[str, str]:
    """What is wrong, if anything, and the plan."""
    from pretrain.api.rank import run_command

    def try_it() -> int | Verdict:
        layout = choose_layout(trainer, None, run.gpus * (trainer.accelerator != "cpu"), dry_run=True)
        everyone = Rank(world_size=layout.local_size * layout.nodes, local_size=layout.local_size)
        return run_command(Job("fit", given, layout, everyone, None), StopSignals(), Heartbeat())

    given = resolve([*layers, [Assignment("dry_run", True, "the check")]])
    trainer = replace(given.settings.trainer, num_nodes=run.nodes)
    with redirect_stdout(io.StringIO()) as plan:
        return " ".join(verdict_of(try_it, "the dry run").summary.split()), plan.getvalue()
