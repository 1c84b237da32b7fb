"""What a person watches: a bar on a terminal, plain lines in a batch log."""

import math
import sys
import time

from rich.progress import BarColumn, Progress, TextColumn

from pretrain.optim.steps import Steps
from pretrain.settings.durations import clock_text

_LINE_SECONDS = 10
_REDRAW_SECONDS = 1  # a redraw takes milliseconds from a step


class Display:
    """Shows nothing, as on all ranks but the first."""

    def start(self) -> None: ...

    def advance(self, step: int) -> None: ...

    def show(self, step: int, metrics: dict[str, float]) -> None: ...

    def say(self, line: str) -> None: ...

    def stop(self) -> None: ...


class Messages(Display):
    def say(self, line: str) -> None:
        print(line)


class Lines(Messages):
    def __init__(self, steps: Steps, batch_size: int) -> None:
        self.steps, self.batch_size = steps, batch_size
        self._shown = -math.inf

    def show(self, step: int, metrics: dict[str, float]) -> None:
        if self._is_due(_LINE_SECONDS) or step == self.steps.last:
            place = f"step {step:,}/{self.steps.last:,}  epoch {step / self.steps.per_epoch:.2f}"
            print(f"{place}  lr {metrics['lr']:.2e}  {self._figures(step, metrics)}")

    def _figures(self, step: int, metrics: dict[str, float]) -> str:
        speed = metrics["images_per_second"]
        left = clock_text(self.steps.work_left(step) * self.batch_size / speed)
        skipped = f"  {metrics['skipped_steps']} skipped" if metrics["skipped_steps"] else ""
        return f"loss {metrics['loss']:.4f}  {speed:,.0f} images/s  {left} left{skipped}"

    def _is_due(self, seconds: float) -> bool:
        due = time.monotonic() - self._shown >= seconds
        self._shown = time.monotonic() if due else self._shown
        return due


class Bar(Lines):
    def start(self) -> None:
        # No refreshing thread: one that holds a lock while the loader forks can freeze a worker.
        self._bar = Progress(
            TextColumn("step {task.completed:,}/{task.total:,}"),
            BarColumn(bar_width=None),
            TextColumn("{task.description}"),
            auto_refresh=False,
        )
        self._task = self._bar.add_task("", total=self.steps.last)
        self._metrics: dict[str, float] = {}
        self._bar.start()

    def advance(self, step: int) -> None:
        if self._is_due(_REDRAW_SECONDS) or step == self.steps.last:
            figures = self._figures(step, self._metrics) if self._metrics else ""
            self._bar.update(self._task, completed=step, total=self.steps.last, description=figures, refresh=True)

    def show(self, step: int, metrics: dict[str, float]) -> None:
        self._metrics = metrics
        self.advance(step)

    def stop(self) -> None:
        if hasattr(self, "_bar"):
            self._bar.stop()


def choose_display(is_first_rank: bool, shows_progress: bool, steps: Steps, batch_size: int) -> Display:
    if not (is_first_rank and shows_progress):
        return Messages() if is_first_rank else Display()
    return (Bar if sys.stdout.isatty() else Lines)(steps, batch_size)
