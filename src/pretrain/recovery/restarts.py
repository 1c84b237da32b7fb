"""Decides whether a run starts again after its ranks crashed, hung or ran out of memory."""

from itertools import takewhile

from pretrain.errors import counted
from pretrain.recovery.history import History, Intervention
from pretrain.recovery.verdicts import Verdict
from pretrain.settings.recovery import RestartSettings


def after_mishap(mishap: Verdict, history: History, settings: RestartSettings) -> Intervention:
    """The last attempt of the history is the one that it ended."""
    *earlier, attempt = history.since_last_failure().attempts
    found = Intervention("restart", attempt.last_step, mishap.summary, history.remedies)
    if mishap.kind == "out_of_host_memory" and attempt.workers > 1:
        half = attempt.workers // 2
        cure = f"The run goes on with {counted(half, 'loader worker')} a rank."
        cure += " With more memory, set data.num_workers to lift that limit."
        return found.doing("fewer_workers", cure, worker_limit=half)
    if mishap.kind in ("out_of_memory", "out_of_host_memory"):
        if attempt.micro_batch <= 1:
            fix = "Free the device" if mishap.kind == "out_of_memory" else "Ask for more memory"
            advice = f"Even one image at a time does not fit. {fix}, or use a smaller model or image size."
            return found.doing("give_up", advice, micro_batch_limit=None, worker_limit=None)  # halving was no cure
        half = -(-attempt.micro_batch // 2)
        cure = f"The run goes on with micro-batches of at most {half:,}, and the same global batch."
        return found.doing("smaller_batch", cure, micro_batch_limit=half)
    restarts = [[done.action for done in each.interventions].count("restart") for each in earlier]
    if sum(restarts) >= settings.max_times:
        return found.doing("give_up", f"restart.max_times ({settings.max_times}) is spent. The same command continues.")
    stalled = sum(1 for _ in takewhile(lambda each: not each.made_progress, reversed(earlier)))
    in_a_row = 0 if attempt.made_progress else 1 + sum(restarts[len(earlier) - stalled :])
    if in_a_row > settings.max_without_progress:
        advice = f"{counted(in_a_row, 'attempt')} in a row reached no new checkpoint."
        return found.doing("give_up", f"{advice} Remove the cause; the same command then continues.")
    return found.doing("restart", "The run goes on from its newest checkpoint.")
