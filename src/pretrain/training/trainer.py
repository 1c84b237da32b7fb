"""Makes the module and the Trainer from the settings."""

import logging
import os
import warnings
from types import ModuleType
from typing import Any

import lightning.pytorch as pl
from lightning.pytorch import loggers, profilers
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from pretrain.cluster.job import Job
from pretrain.errors import InputError, RunError, suggest
from pretrain.optim.schedule import Schedule
from pretrain.settings.class_paths import import_class, instantiate
from pretrain.settings.schema import Settings
from pretrain.settings.trainer import listed_classes
from pretrain.training.device.hardware import Hardware
from pretrain.training.device.precision import SkippingPrecision
from pretrain.training.device.strategy import KnownRank, SharedBatchNorm, strategy_for
from pretrain.training.finetuning import Finetuning
from pretrain.training.logging.loggers import Loggers
from pretrain.training.loop import leave_signals_alone
from pretrain.training.module_hooks import ModuleHooks
from pretrain.training.modules import Pretraining

# These go to Lightning as they are. The others are translated.
_PASSED_ON = (
    "detect_anomaly",
    "deterministic",
    "enable_model_summary",
    "gradient_clip_algorithm",
    "gradient_clip_val",
    "inference_mode",
    "log_every_n_steps",
    "num_sanity_val_steps",
    "sync_batchnorm",
)
_PROFILERS = ("simple", "advanced", "pytorch")
_KINDS: dict[str, tuple[type, ModuleType]] = {
    "callbacks": (pl.Callback, pl.callbacks),
    "logger": (loggers.Logger, loggers),
    "profiler": (profilers.Profiler, profilers),
}
"""For each setting that takes a class_path: the base class, and the module with Lightning's own."""
# Advice that does not hold here: the plan states the hardware, and the loader is ours.
_MUTED = (
    "GPU available but not used",
    "The number of training batches",
    "Total length of .* across ranks is zero",
    "Grad strides do not match",  # of a ViT's class token, in a micro-batch of one
    "`broadcast_buffers` is deprecated",  # older torch has no other way
    "The `srun` command is available",
    "The ``compute`` method of metric",  # on a rank that a small validation set does not reach
    r"Found \d+ module\(s\) in eval mode",
    "You defined a `validation_step` but have no `val_dataloader`",
    r".*isinstance\(treespec, LeafSpec\)",
)


def quiet_libraries() -> None:
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in _MUTED:
        warnings.filterwarnings("ignore", message)


def build_module(
    settings: Settings, classes: int, learning_rate: Schedule | None = None, is_multi_label: bool = False
) -> Pretraining:
    """The first weights depend on the seed alone."""
    pl.seed_everything(settings.seed_everything, verbose=False)
    module = _module_of(settings, classes, learning_rate)
    if is_multi_label and module.head_size:
        module.take_several_labels()
    return module


def _module_of(settings: Settings, classes: int, learning_rate: Schedule | None) -> Pretraining:
    model = settings.model
    if model.class_path is None:
        return (Finetuning if model.init_from else Pretraining)(settings, classes, learning_rate)
    spec = {"class_path": model.class_path, "init_args": model.init_args}
    bases = (Finetuning if model.init_from and learning_rate else Pretraining,)
    given = {"settings": settings, "classes": classes, "learning_rate": learning_rate}
    module: Pretraining = instantiate(spec, bases, "model.class_path", **given)
    module.finish_building()
    return module


class TrainerAssembly:
    """Makes the user's callbacks, loggers and profiler at once, so that a dry run checks them. The Trainer follows."""

    def __init__(self, settings: Settings, job: Job) -> None:
        self.settings, self.job = settings, job
        given = settings.trainer
        if isinstance(given.profiler, str) and given.profiler not in _PROFILERS:
            hint = suggest(given.profiler, _PROFILERS)
            raise InputError(f"trainer.profiler must be {', '.join(_PROFILERS)} or a class_path.{hint}")
        if given.sync_batchnorm and not job.layout.gpus:
            raise InputError("trainer.sync_batchnorm needs GPUs. Turn it off.")
        self.callbacks = [_make("callbacks", each) for each in listed_classes(given.callbacks)]
        # Lightning's default store is one that MLflow 3 refuses.
        os.environ.setdefault("MLFLOW_ALLOW_FILE_STORE", "true")
        made = [_make("logger", each) for each in listed_classes(given.logger)]
        # These would add an empty run to each logger, or erase the training's CSV. Some callbacks insist on a logger.
        is_no_run = given.fast_dev_run or (job.command != "fit" and settings.run_dir)
        self.loggers = Loggers([DummyLogger()] if made and is_no_run else made)
        self._profiler = _make("profiler", given.profiler) if isinstance(given.profiler, dict) else given.profiler

    def trainer_for(
        self, hardware: Hardware, callbacks: list[pl.Callback], own_loggers: list[Any], **loop: Any
    ) -> pl.Trainer:
        settings, device = self.settings.trainer, hardware.device.torch_device
        plugins: list[Any] = [
            SkippingPrecision(hardware.precision, self.settings.guard.enabled),
            KnownRank(self.job.rank),
        ]
        trainer = pl.Trainer(
            **{name: getattr(settings, name) for name in _PASSED_ON},
            accelerator=device.type,
            devices=[device.index] if hardware.device.is_gpu else 1,
            num_nodes=self.job.layout.nodes,
            strategy=strategy_for(device, self.job.rank, settings.strategy, self.settings.speed),
            plugins=[*plugins, SharedBatchNorm()] if settings.sync_batchnorm else plugins,
            callbacks=[ModuleHooks(), *callbacks, *self.callbacks],
            logger=own_loggers + self.loggers.given or False,
            profiler=self._profiler,
            benchmark=not settings.deterministic if settings.benchmark is None else settings.benchmark,
            default_root_dir=self.settings.run_dir,
            enable_checkpointing=any(isinstance(each, pl.callbacks.Checkpoint) for each in self.callbacks),
            enable_progress_bar=any(isinstance(each, pl.callbacks.ProgressBar) for each in self.callbacks),
            enable_autolog_hparams=False,
            use_distributed_sampler=False,
            **loop,
        )
        leave_signals_alone(trainer)
        return trainer


def class_of(setting: str, spec: dict[str, Any]) -> type:
    base, _ = _KINDS[setting]
    return import_class(_class_path(setting, spec), (base,), f"trainer.{setting}")


def _make(setting: str, spec: dict[str, Any]) -> Any:
    base, _ = _KINDS[setting]
    try:
        return instantiate(spec | {"class_path": _class_path(setting, spec)}, (base,), f"trainer.{setting}")
    except Exception as error:
        is_bad_input = isinstance(error, MisconfigurationException | ModuleNotFoundError | ValueError | TypeError)
        if isinstance(error, RunError) or not (is_bad_input or setting == "logger"):  # whose clients have their own
            raise
        raise InputError(f"trainer.{setting}: cannot make {spec['class_path']}: {error}") from None


def _class_path(setting: str, spec: dict[str, Any]) -> str:
    """Lightning's own classes need no module."""
    name, (_, module) = str(spec.get("class_path", "without a class_path")), _KINDS[setting]
    if "." not in name and name not in module.__all__:
        hint = suggest(name, module.__all__) or " Write class_path: module.Class."
        raise InputError(f"trainer.{setting}: Lightning has no class {name}.{hint}")
    return name if "." in name else f"{module.__name__}.{name}"
