"""For how long runs held their devices, and how much of that was training that they kept."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from pretrain.jobs.records import JobRecord
from pretrain.report.attempts import Attempt


class Span(NamedTuple):
    start: float
    end: float
    devices: int


@dataclass(frozen=True)
class Usage:
    allocated: list[Span] = field(default_factory=list)
    kept: list[Span] = field(default_factory=list)
    lost: list[Span] = field(default_factory=list)
    """What is allocated but neither kept nor lost went on start-up, checks and spare nodes."""

    @classmethod
    def of(cls, attempts: Sequence[Attempt], jobs: Sequence[JobRecord]) -> "Usage":
        kept = [Span(each.began.time, each.kept_to_time(), _ranks(each)) for each in attempts]
        lost = [Span(span.end, each.last_heard, span.devices) for each, span in zip(attempts, kept, strict=True)]
        return cls(
            *([span for span in spans if span.end > span.start] for spans in (_held(attempts, jobs), kept, lost))
        )

    @classmethod
    def total(cls, usages: Iterable["Usage"]) -> "Usage":
        total = cls()
        for each in usages:
            total.allocated.extend(each.allocated)
            total.kept.extend(each.kept)
            total.lost.extend(each.lost)
        return total

    @property
    def goodput(self) -> float | None:
        return device_seconds(self.kept) / device_seconds(self.allocated) if self.allocated else None

    @property
    def window(self) -> tuple[float, float]:
        return min(span.start for span in self.allocated), max(span.end for span in self.allocated)


def device_seconds(spans: Iterable[Span]) -> float:
    return sum((span.end - span.start) * span.devices for span in spans)


def devices_over_time(spans: Iterable[Span], window: tuple[float, float], slices: int) -> list[float]:
    """The mean number in each equal slice of the window."""
    width, means = (window[1] - window[0]) / slices, [0.0] * slices
    for span in spans:
        start, end = (span.start - window[0]) / width, (span.end - window[0]) / width
        for at in range(max(0, int(start)), min(slices, math.ceil(end))):
            means[at] += span.devices * (min(end, at + 1) - max(start, at))
    return means


def _held(attempts: Sequence[Attempt], jobs: Sequence[JobRecord]) -> list[Span]:
    spans, outside = [], list(attempts)
    for at, job in enumerate(jobs):
        next_job = jobs[at + 1].started if at + 1 < len(jobs) else math.inf
        inside = [each for each in outside if job.started <= each.began.time < next_job and _ran_in(each, job)]
        outside = [each for each in outside if not any(each is other for other in inside)]
        end = max([job.ended or job.started, *(each.last_heard for each in inside)])
        # A job that never trained does not say how many devices its nodes had.
        on_a_node = max(map(_ranks_on_a_node, inside or attempts), default=1)
        spans.append(Span(job.started, end, max([on_a_node * len(job.hosts), *map(_ranks, inside)])))
    for since, group in groupby(outside, _command_started):
        of_command = list(group)
        spans.append(Span(since, max(each.last_heard for each in of_command), max(map(_ranks, of_command))))
    return spans


def _ran_in(attempt: Attempt, job: JobRecord) -> bool:
    if job.ended:
        return attempt.began.time <= job.ended
    # It runs, or it was killed; and then someone may have continued the run elsewhere, days later.
    return str(attempt.start.get("host")).partition(".")[0] in {host.partition(".")[0] for host in job.hosts}


def _command_started(attempt: Attempt) -> float:
    return min(attempt.start.get("command_started") or math.inf, attempt.began.time)


def _ranks(attempt: Attempt) -> int:
    return int(attempt.start["ranks"])


def _ranks_on_a_node(attempt: Attempt) -> int:
    return math.ceil(_ranks(attempt) / (attempt.start["settings"].get("trainer.num_nodes") or 1))
