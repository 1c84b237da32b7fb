"""By when a run with `finish_by: campaign` must finish, so that its fine-tunes fit into the campaign too."""

import math
from typing import NamedTuple

from pretrain.campaign.table import Run, Table
from pretrain.errors import some_of
from pretrain.settings.durations import moment_text

_GUESSED_SHARE = 0.1
"""Of the campaign's length, for a fine-tune without `takes`."""


class Timing(NamedTuple):
    finish_by: float
    guessed: list[str]
    """The fine-tunes that do not say how long they take."""

    def __str__(self) -> str:
        guess = f", guessing the length of {some_of(self.guessed)}, for lack of `takes`" * bool(self.guessed)
        return f"to finish by {moment_text(self.finish_by)}{guess}"


def timing_of(table: Table, run: Run, began: float, now: float, earlier: float | None) -> Timing:
    """`earlier` is what its last job was given."""
    stop_at, guessed = table.stops_at(began), list[str]()
    guess = _GUESSED_SHARE * (stop_at - (table.start or began))
    to_start = table.poll_every + table.stop_before / 2

    def needed_after(parent: Run, gpus: float) -> float:
        """Its longest chain of fine-tunes, or all of them in turn on its share of the budget."""
        children = [each for each in table.runs.values() if each.parent == parent.name]
        guessed.extend(each.name for each in children if not each.takes)
        chains = [(each.size, to_start + (each.takes or guess) + needed_after(each, each.size)) for each in children]
        return max([sum(size * seconds for size, seconds in chains) / gpus, *(seconds for _, seconds in chains)])

    pre_trainings = sum(each.size for each in table.runs.values() if not each.parent)
    share = run.size if run.parent else max(run.size, table.gpu_budget * run.size / pre_trainings)
    # Fine-tunes get at most half of the time that is left. A run that has begun is not timed anew for that.
    least = earlier if earlier and now + to_start < earlier <= stop_at else (now + stop_at) / 2
    return Timing(math.floor(max(stop_at - needed_after(run, share), least)), guessed)
