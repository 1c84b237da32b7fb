"""What Lightning, torch and torchrun do on GPUs and across restarts, as far as a CPU can show it."""

import copy
import inspect
from concurrent.futures import ThreadPoolExecutor

import pytest
import timm
import torch
from lightning.pytorch.plugins import TorchSyncBatchNorm
from lightning.pytorch.strategies import DDPStrategy

from pretrain.cluster.job import Job
from pretrain.cluster.layout import Layout
from pretrain.cluster.ranks import Rank
from pretrain.errors import InputError
from pretrain.models.fp32 import InFp32, promote
from pretrain.settings.resolve import resolve
from pretrain.settings.schema import Settings
from pretrain.settings.trainer import TrainerSettings
from pretrain.training.device.hardware import Device, Hardware
from pretrain.training.distributed.rendezvous import unused_prefix
from pretrain.training.trainer import TrainerAssembly
from tests.models.networks import gap, images, shaken


def trainer_with(**settings):
    job = Job("fit", resolve([]), Layout((0, 1), 2, 1), Rank(world_size=2, local_size=2), None, 0.0)
    cpu = Hardware(Device(torch.device("cpu"), "CPU", 1, False, False), "fp32", 1, 0, 1, 1, False, False)
    return TrainerAssembly(Settings(trainer=TrainerSettings(**settings)), job).trainer_for(cpu, [], [])


def test_class_paths_are_written_as_for_lightningcli():
    logger = {"class_path": "TensorBoardLogger", "init_args": {"save_dir": "logs"}, "dict_kwargs": {"flush_secs": 7}}
    profiler = {"class_path": "lightning.pytorch.profilers.SimpleProfiler", "init_args": {"filename": "times"}}
    trainer = trainer_with(logger=[logger], profiler=profiler, callbacks={"class_path": "LearningRateMonitor"})
    assert (trainer.logger.save_dir, trainer.logger._kwargs) == ("logs", {"flush_secs": 7})
    assert trainer.profiler.filename == "times"
    assert [type(each).__name__ for each in trainer.callbacks] == ["ModuleHooks", "LearningRateMonitor"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"logger": {"class_path": "CsvLogger"}}, "Did you mean CSVLogger"),
        ({"logger": {"class_path": "CSVLogger"}}, "save_dir"),
        ({"logger": {"save_dir": "logs"}}, "class_path"),
        ({"callbacks": [{"class_path": "EarlyStopping", "init_args": {"monitor": "top1", "mode": "up"}}]}, "got up"),
        ({"callbacks": [{"class_path": "EarlyStopping", "init_args": {"moniter": "top1"}}]}, "Did you mean monitor"),
    ],
)
def test_what_cannot_be_made_is_bad_input(settings, message):
    with pytest.raises(InputError, match=message):
        trainer_with(**settings)


def test_sync_batchnorm_keeps_the_activations_that_lightnings_own_drops():
    trainer = trainer_with(sync_batchnorm=True)
    network = shaken(timm.create_model("test_efficientnet"))
    promote(network, ["bn1"])
    ours = trainer.strategy._layer_sync.apply(copy.deepcopy(network))
    assert isinstance(ours.bn1, torch.nn.SyncBatchNorm)
    assert isinstance(ours.bn1, InFp32)
    assert gap(ours, network, images()) == 0
    assert gap(TorchSyncBatchNorm().apply(copy.deepcopy(network)), network, images()) > 0.01


def test_lightning_still_builds_ddp_on_a_side_stream():
    """Once it does not, RepeatableDDP needs no _setup_model of its own."""
    assert "torch.cuda.stream(torch.cuda.Stream())" in inspect.getsource(DDPStrategy._setup_model)


def test_each_start_gets_its_own_part_of_a_store_that_earlier_ranks_used():
    store, starts = torch.distributed.HashStore(), []
    store.set("question/1", "of a rank that died before the others came")
    for _ in range(2):
        with ThreadPoolExecutor(3) as ranks:
            starts.append(set(ranks.map(lambda index: unused_prefix(store, Rank(index, 3)), range(3))))
    assert [len(prefixes) for prefixes in starts] == [1, 1]
    assert starts[0] != starts[1]
