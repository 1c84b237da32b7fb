"""Makes the module and the Trainer from the settings."""

import re
from dataclasses import asdict
from typing import Any

import lightning.pytorch as pl
from jsonargparse import ArgumentError
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from pretrain.cluster.job import Job
from pretrain.errors import InputError, suggest
from pretrain.optim.schedule import WarmupCosine
from pretrain.settings.class_paths import allow_local_imports, import_class, instantiate
from pretrain.settings.origins import UnknownNameError
from pretrain.settings.schema import Settings
from pretrain.training.finetuning import Finetuning
from pretrain.training.hardware import Hardware
from pretrain.training.loop import leave_signals_alone
from pretrain.training.modules import Pretraining
from pretrain.training.precision import SkippingPrecision
from pretrain.training.strategy import KnownRank, SharedBatchNorm, strategy_for

# These go to Lightning as they are. The others are translated.
PASSED_ON = (
    "benchmark",
    "callbacks",
    "detect_anomaly",
    "deterministic",
    "enable_model_summary",
    "gradient_clip_algorithm",
    "gradient_clip_val",
    "inference_mode",
    "log_every_n_steps",
    "logger",
    "num_sanity_val_steps",
    "profiler",
    "sync_batchnorm",
)
_PROFILERS = ("simple", "advanced", "pytorch")
# jsonargparse buries it among the failures of every member of a union.
_STRAY_ARGUMENT = re.compile(r'key "(trainer\.\w+)".*?(\w+)\':\s+Option \'(\w+)\' is not accepted', re.DOTALL)


def build_module(settings: Settings, classes: int, learning_rate: WarmupCosine | None = None) -> Pretraining:
    """The first weights depend on the seed alone."""
    pl.seed_everything(settings.seed_everything, verbose=False)
    model = settings.model
    if model.class_path is None:
        return (Finetuning if model.init_from else Pretraining)(settings, classes, learning_rate)
    spec = {"class_path": model.class_path, "init_args": model.init_args}
    bases = (Finetuning if model.init_from and learning_rate else Pretraining,)
    return instantiate(spec, bases, "model.class_path", settings=settings, classes=classes, learning_rate=learning_rate)


class TrainerAssembly(LightningCLI):
    """LightningCLI makes the user's callbacks, loggers and profiler at once, and the Trainer on request."""

    def __init__(self, settings: Settings, job: Job) -> None:
        self.settings, self.job = settings, job
        given = asdict(settings.trainer)
        if isinstance(given["profiler"], str) and given["profiler"] not in _PROFILERS:
            raise InputError(f"trainer.profiler must be one of {_PROFILERS}.{suggest(given['profiler'], _PROFILERS)}")
        if given["sync_batchnorm"] and not job.layout.gpus:
            raise InputError("trainer.sync_batchnorm needs GPUs. Turn it off.")
        allow_local_imports()
        for callback in _listed(given["callbacks"]):
            class_of(callback)
        try:
            super().__init__(
                args={"trainer": {name: given[name] for name in PASSED_ON}},
                run=False,
                seed_everything_default=False,
                save_config_callback=None,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
                parser_kwargs={"exit_on_error": False},
            )
        except (ArgumentError, MisconfigurationException, ValueError, TypeError) as error:
            if stray := _STRAY_ARGUMENT.search(str(error)):
                message = f"{stray[1]}: {stray[2]} has no argument {stray[3]}. Check its init_args."
                raise UnknownNameError(message, stray[1], stray[3]) from None
            raise InputError(f"cannot make what trainer.* names: {error}") from None

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_lightning_class_args(pl.Trainer, "trainer")

    def instantiate_classes(self) -> None:
        self.config_init = self.parser.instantiate(self.config)

    def trainer_for(
        self, hardware: Hardware, callbacks: list[pl.Callback], loggers: list[Any], **loop: Any
    ) -> pl.Trainer:
        made, settings, device = (
            self.config_init["trainer"],
            self.settings.trainer,
            hardware.device.torch_device,
        )
        theirs = _listed(made["callbacks"])
        plugins = [SkippingPrecision(hardware.precision, self.settings.guard.enabled), KnownRank(self.job.rank)]
        trainer = self.instantiate_trainer(
            accelerator=device.type,
            devices=[device.index] if hardware.device.is_gpu else 1,
            num_nodes=self.job.layout.nodes,
            strategy=strategy_for(device, self.job.rank, settings.strategy, self.settings.speed),
            plugins=[*plugins, SharedBatchNorm()] if settings.sync_batchnorm else plugins,
            callbacks=callbacks + theirs,
            logger=loggers + _listed(made["logger"]) or False,
            benchmark=not settings.deterministic if settings.benchmark is None else settings.benchmark,
            default_root_dir=self.settings.run_dir,
            enable_checkpointing=any(isinstance(each, pl.callbacks.Checkpoint) for each in theirs),
            enable_progress_bar=any(isinstance(each, pl.callbacks.ProgressBar) for each in theirs),
            enable_autolog_hparams=False,
            use_distributed_sampler=False,
            **loop,
        )
        leave_signals_alone(trainer)
        return trainer


def class_of(callback: dict[str, Any]) -> type:
    name = str(callback.get("class_path"))
    if "." in name:
        return import_class(name, (pl.Callback,), "trainer.callbacks")
    if name not in (known := pl.callbacks.__all__):
        hint = suggest(name, known) or " Write class_path: module.Class."
        raise InputError(f"trainer.callbacks: Lightning has no callback {name}.{hint}")
    return getattr(pl.callbacks, name)


def _listed(made: Any) -> list[Any]:
    return [] if made is None or isinstance(made, bool) else made if isinstance(made, list) else [made]
