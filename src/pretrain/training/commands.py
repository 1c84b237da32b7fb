"""Where a rank enters: quiets the libraries, and runs its command."""

import logging
import sys
import warnings

from pretrain.cluster.job import Job
from pretrain.health.heartbeat import Heartbeat
from pretrain.output import protect_output
from pretrain.recovery.signals import StopSignals
from pretrain.settings.origins import naming_origins
from pretrain.training.connecting import disconnect
from pretrain.training.evaluate import evaluate
from pretrain.training.fit import fit
from pretrain.training.predict import predict

# Advice that does not hold here: the plan states the hardware, and the loader is ours.
_MUTED = (
    "GPU available but not used",
    "The number of training batches",
    "Total length of .* across ranks is zero",
    "Grad strides do not match",  # of a ViT's class token, in a micro-batch of one
    "`broadcast_buffers` is deprecated",  # older torch has no other way
    "The `srun` command is available",
    r"Found \d+ module\(s\) in eval mode",
    "You defined a `validation_step` but have no `val_dataloader`",
    r".*isinstance\(treespec, LeafSpec\)",
)


def quiet_libraries() -> None:
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in _MUTED:
        warnings.filterwarnings("ignore", message)


def run_command(job: Job, signals: StopSignals, heart: Heartbeat) -> int:
    quiet_libraries()
    if job.command == "fit":  # anew, if the rank was spawned
        protect_output()
    if hasattr(sys.stdout, "reconfigure"):  # a batch log should be live
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    with naming_origins(job.layers):
        if job.command == "fit":
            status = fit(job, signals, heart)
        else:
            status = predict(job, heart) if job.command == "predict" else evaluate(job, heart)
    disconnect()
    return status
