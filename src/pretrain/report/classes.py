"""The page's cards of results by class: one for a run's last validation, and one for each of its tests."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pretrain.errors import RunError
from pretrain.report.recorded import RecordedRun
from pretrain.report.status import MALFORMED
from pretrain.runs.breakdown import Breakdown
from pretrain.runs.folder import RunFolder
from pretrain.runs.scores import SCORED_CLASSES, describe_scores

MOST_CARDS = 12
_MOST_ROWS, _MOST_IN_A_MATRIX, _MOST_PAIRS = 50, 16, 15


class Card(NamedTuple):
    run: RecordedRun
    title: str
    folder: Path
    scores: str
    warnings: list[str]
    baseline: str
    table: list[list[str]]
    matrix: list[tuple[str, list[tuple[int, float]]]]
    """For each of a few classes: how often it was taken for each, as a count and as a share."""
    pairs: list[tuple[str, str, int]]
    """Of many classes, the commonest confusions."""
    breakdown: Breakdown


def cards_of(runs: Sequence[RecordedRun]) -> tuple[list[Card], list[str]]:
    """Those of fine-tunes first. Also gives notes on what is left out."""
    notes: list[str] = []
    ordered = sorted(runs, key=lambda run: not run.settings.get("model.init_from"))
    cards = list(islice((card for run in ordered for card in _cards(run, notes)), MOST_CARDS + 1))
    more = f"Only the first {MOST_CARDS} are shown. For another run, give `pretrain report` only its folder."
    return cards[:MOST_CARDS], notes + [more] * (len(cards) > MOST_CARDS)


def _cards(run: RecordedRun, notes: list[str]) -> Iterator[Card]:
    folder, found = RunFolder(run.path), []
    with suppress(OSError, RunError):  # it is listed as unreadable
        if run.settings and "val_step" in (result := folder.read_result()):
            scores = {name: result.get(name) for name in (*run.scores, "val_samples", SCORED_CLASSES)}
            found.append(("validation", folder.last_validation, result["val_step"], scores))
    for test in run.evaluations:
        name = test.data if isinstance(test.data, str) else test.data.get("table") or test.data.get("class_path")
        title = f"test{' of the EMA' * test.ema} on {'/'.join(str(name).split('/')[-2:])}"
        found.append((title, folder.evaluations / test.name, test.step, test.scores))
    for title, path, step, scores in found:
        try:
            if breakdown := Breakdown.read(path, step):
                known = {name: value for name, value in scores.items() if value is not None}
                yield _card(run, f"{title} at step {step:,}", path.relative_to(run.path), known, breakdown)
        except (OSError, RunError, *MALFORMED) as error:
            cause = error if isinstance(error, RunError) else "it is unreadable."
            notes.append(f"{run.name}: {path.relative_to(run.path)} is left out: {cause}")


def _card(run: RecordedRun, title: str, folder: Path, scores: dict[str, float], breakdown: Breakdown) -> Card:
    rows, matrix, pairs = breakdown.classes, [], []
    counts = {(label, predicted): count for label, predicted, count in breakdown.confusion or ()}
    if counts and len(rows) <= _MOST_IN_A_MATRIX:
        for label, row in enumerate(rows):
            taken = [counts.get((label, predicted), 0) for predicted in range(len(rows))]
            matrix.append((row.name, [(count, count / max(1, row.images)) for count in taken]))
    else:
        wrong = sorted((pair for pair in counts if pair[0] != pair[1]), key=lambda pair: -counts[pair])
        pairs = [(rows[label].name, rows[taken].name, counts[label, taken]) for label, taken in wrong[:_MOST_PAIRS]]
    said = (describe_scores(scores), [*breakdown.warnings()], breakdown.baseline())
    return Card(run, title, folder, *said, breakdown.table(_MOST_ROWS), matrix, pairs, breakdown)
