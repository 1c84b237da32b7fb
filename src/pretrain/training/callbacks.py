"""Refuses the Lightning callbacks that cannot work in our loop, each with what to use instead."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from lightning.pytorch import callbacks as stock
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from pretrain.errors import InputError

_REFUSED = {
    stock.GradientAccumulationScheduler: "a run has one global batch. Set data.global_batch_size",
    stock.BatchSizeFinder: "the loader is not Lightning's. Use `pretrain tune`, or set data.micro_batch_size",
    stock.LearningRateFinder: "it would use up the run's first batches. Try values of model.lr in short runs",
    stock.StochasticWeightAveraging: "it replaces the schedule and adds an epoch. Set model.ema_decay",
    stock.BaseFinetuning: "the trained parameters are fixed at the start. Set model.frozen or model.layer_decay",
    stock.ModelPruning: "it renames weights, so the run could not resume. Prune the result of `pretrain export`",
}


def refuse_unfit(callbacks: Iterable[stock.Callback]) -> None:
    for callback in callbacks:
        for kind, why in _REFUSED.items():
            if isinstance(callback, kind):
                raise InputError(f"trainer.callbacks: {type(callback).__name__} cannot be used: {why}.")


def wrong_directions(callbacks: Iterable[stock.Callback], directions: Mapping[str, bool | None]) -> Iterator[str]:
    """Lightning takes every score for a loss unless it is told otherwise."""
    for each in callbacks:
        if isinstance(each, stock.EarlyStopping | stock.ModelCheckpoint):
            is_higher = directions.get(each.monitor or "")
            if is_higher is not None and each.mode != (mode := "max" if is_higher else "min"):
                yield f"warning: {type(each).__name__} looks for the worst {each.monitor}. Give it mode: {mode}"


@contextmanager
def misconfiguration_as_bad_input() -> Iterator[None]:
    """Such as a monitored score that nothing logs. No restart would cure it, and Lightning's text has the fix."""
    try:
        yield
    except (MisconfigurationException, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not str(error).startswith("Early stopping conditioned"):
            raise
        raise InputError(f"Lightning refuses a callback or the module: {error}") from None
