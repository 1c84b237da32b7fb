"""Runs that differ only by chance, as one entry of the results table."""

from collections import Counter
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import NamedTuple

from pretrain.report.recorded import RecordedRun, Score


class Estimate(NamedTuple):
    mean: float
    deviation: float | None
    """The sample standard deviation; None for a single run."""

    @classmethod
    def of(cls, values: list[float]) -> "Estimate":
        return cls(fmean(values), stdev(values) if len(values) > 1 else None)

    def __str__(self) -> str:
        return f"{self.mean:.2f}" + ("" if self.deviation is None else f" ± {self.deviation:.2f}")


@dataclass
class Cell:
    runs: list[RecordedRun] = field(default_factory=list)

    @property
    def scores(self) -> list[Score]:
        return [run.score for run in self.runs if run.score]

    @property
    def last(self) -> Estimate | None:
        return Estimate.of([score.last for score in self.scores]) if self.scores else None

    @property
    def best(self) -> Estimate | None:
        return Estimate.of([score.best for score in self.scores]) if self.scores else None

    @property
    def missing(self) -> str:
        """Why runs have no part in the mean."""
        states = Counter(
            "not validated" if run.state == "finished" else run.state for run in self.runs if not run.score
        )
        if len(self.runs) == 1 and states:
            (run,), (state,) = self.runs, states
            is_under_way = run.total_steps and run.state != "finished"
            return f"{state} at {100 * run.step // run.total_steps}%" if is_under_way else state
        return ", ".join(f"{count} {state}" for state, count in states.items())

    @property
    def remarks(self) -> str:
        count = f"n={len(self.scores)}" if self.scores and len(self.runs) > 1 else ""
        return ", ".join(filter(None, (count, self.missing)))

    def __str__(self) -> str:
        return ", ".join(filter(None, (f"{self.last} ({self.best})" if self.scores else "", self.remarks)))
