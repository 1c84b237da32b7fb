"""All that a report says, before it takes a format."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from pretrain.errors import InputError, some_of, suggest
from pretrain.report.columns import Column, baselines_of, columns_of
from pretrain.report.goodput import Usage, device_seconds
from pretrain.report.groups import Row, groups_of, rows_of
from pretrain.report.lineage import Lineage
from pretrain.report.recipes import Shown, differences
from pretrain.report.recorded import RecordedRun
from pretrain.runs.scores import score_names, title_of
from pretrain.settings.durations import clock_text


@dataclass(frozen=True)
class Results:
    title: str
    runs: Sequence[RecordedRun]
    rows: list[Row]
    settings: dict[str, list[Shown]]
    """Those that differ, each with its value in every row."""
    columns: list[Column]
    notes: list[str]
    usage: Usage
    shows_pictures: bool = True

    @classmethod
    def of(cls, runs: Sequence[RecordedRun], root: Path, scores: Sequence[str] = ()) -> "Results":
        """`scores` are shown beside those that the runs monitor."""
        _require_known(scores, runs)
        lineage = Lineage(runs, root)
        rows = rows_of(runs, lineage)
        groups = groups_of(rows)
        notes = [note for run in (*runs, *lineage.outside) for note in run.notes]
        notes += [note for group in groups for note in group.notes]
        notes += dict.fromkeys(note for group in groups for note in baselines_of(group))
        notes += lineage.notes
        if lineage.outside:
            names = some_of(run.name for run in lineage.outside)
            notes.append(f"These pre-trainings are not among the paths, so their time is not in the total: {names}.")
        settings = differences([row.recipe for row in rows])
        usage = Usage.total(run.usage for run in runs)
        return cls(root.name, runs, rows, settings, columns_of(groups, scores), notes, usage)

    @property
    def legend(self) -> str:
        has_top1 = {column.score == "top1" for column in self.columns}
        what = "Top-1 in percent" if any(has_top1) else "Scores"
        what += " unless a heading names another score" * (len(has_top1) > 1)
        lower = dict.fromkeys(title_of(each.score) for each in self.columns if each.higher_is_better is False)
        direction = f" Lower is better for {', '.join(lower)}." * bool(lower)
        return f"{what}, as last (best).{direction} Over seeds: mean ± standard deviation."

    @property
    def device(self) -> str:
        return "GPU" if {run.on_gpu for run in self.runs if run.recipe} == {True} else "device"

    @property
    def device_time(self) -> str:
        minutes = device_seconds(self.usage.allocated) / 60
        return f"{minutes:.1f} {self.device}-minutes" if minutes < 60 else f"{minutes / 60:,.1f} {self.device}-hours"


def _require_known(scores: Sequence[str], runs: Sequence[RecordedRun]) -> None:
    known = {name for run in runs for each in run.all_scores for name in score_names(each)}
    for name in (name for name in scores if name not in known):
        raise InputError(
            f"--scores: no run has a score {name}.{suggest(name, known)} They have: {', '.join(sorted(known))}."
        )


def cost_of(runs: Sequence[RecordedRun]) -> tuple[int, float] | None:
    """The most devices that one of them held, and for how many seconds each held some, on average."""
    if not (held := [run.usage.allocated for run in runs if run.usage.allocated]):
        return None
    devices = max(span.devices for spans in held for span in spans)
    return devices, fmean(sum(span.end - span.start for span in spans) for spans in held)


def cost_text(runs: Sequence[RecordedRun]) -> str:
    cost = cost_of(runs)
    return f"{cost[0]:,}, {clock_text(cost[1])}" if cost else ""
