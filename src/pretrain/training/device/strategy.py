"""Tells Lightning about ranks that are already running, and keeps DDP's sums in one order."""

from collections.abc import Callable
from typing import Any

import lightning.pytorch as pl
import torch
from lightning.pytorch.plugins import TorchSyncBatchNorm
from lightning.pytorch.plugins.environments import ClusterEnvironment
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy, Strategy
from timm.layers import convert_sync_batchnorm
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook
from torch.nn.parallel import DistributedDataParallel

from pretrain.cluster.ranks import Rank
from pretrain.errors import InputError, some_of
from pretrain.host.accelerator import describe
from pretrain.host.collectives import from_all
from pretrain.models.fp32 import InFp32, promote
from pretrain.optim.muon import Muon
from pretrain.settings.schema import SpeedSettings
from pretrain.training.loop import outside_the_loop


class KnownRank(ClusterEnvironment):
    """Lightning's own environments would act on stray SLURM variables."""

    def __init__(self, rank: Rank) -> None:
        self.rank = rank

    @property
    def creates_processes_externally(self) -> bool:
        return True

    @property
    def main_address(self) -> str:
        return self.rank.address

    @property
    def main_port(self) -> int:
        return self.rank.port

    @staticmethod
    def detect() -> bool:
        return False

    def world_size(self) -> int:
        return self.rank.world_size

    def global_rank(self) -> int:
        return self.rank.index

    def local_rank(self) -> int:
        return self.rank.local_index

    def node_rank(self) -> int:
        return self.rank.index // self.rank.local_size

    def set_world_size(self, size: int) -> None:
        """Lightning's figure assumes equal nodes; the launcher's stands."""

    def set_global_rank(self, rank: int) -> None:
        """Likewise."""


class SharedBatchNorm(TorchSyncBatchNorm):
    """Many timm models keep the activation inside their BatchNorm, and torch's conversion would drop it."""

    def apply(self, model: nn.Module) -> nn.Module:
        in_fp32 = [name for name, module in model.named_modules() if isinstance(module, InFp32)]
        model = convert_sync_batchnorm(model)
        promote(model, in_fp32)
        return model

    def revert(self, model: nn.Module) -> nn.Module:
        """In evaluation these layers need no other rank."""
        return model


class RepeatableDDP(DDPStrategy):
    def __init__(self, device: torch.device, rank: Rank, find_unused_parameters: bool, speed: SpeedSettings) -> None:
        self.check_in: Callable[[], None] = lambda: None
        self.compresses = speed.gradient_compression is not None
        super().__init__(
            parallel_devices=[device] * rank.local_size,
            find_unused_parameters=find_unused_parameters,
            gradient_as_bucket_view=True,
            bucket_cap_mb=speed.bucket_mb,
            # Training does not read running statistics, so they are shared only before validation.
            broadcast_buffers=False,
        )

    def _configure_launcher(self) -> None:
        """The ranks are running, and have their number of threads."""

    def _setup_model(self, model: nn.Module) -> DistributedDataParallel:
        """Lightning builds it on a side stream, where every gradient is then accumulated, with a wait and a warning."""
        return DistributedDataParallel(model, self.determine_ddp_device_ids(), **self._ddp_kwargs)

    def _register_ddp_hooks(self) -> None:
        """Lightning's own takes a hook only on a GPU."""
        if self.compresses:
            assert isinstance(self.model, DistributedDataParallel)
            self.model.register_comm_hook(None, _exchange_in_bf16)

    def barrier(self, *args: Any, **kwargs: Any) -> None:
        self.check_in()
        super().barrier(*args, **kwargs)

    def setup(self, trainer: pl.Trainer) -> None:
        self.check_in()
        super().setup(trainer)
        if trainer.state.fn == "fit":
            self._settle_buckets()
            for optimizer in self.optimizers:
                if isinstance(optimizer, Muon):
                    optimizer.ranks = self._ranks_that_share_work()

    def on_validation_start(self) -> None:
        for buffer in self._module.buffers():
            if buffer.is_floating_point() and buffer.is_contiguous():
                torch.distributed.broadcast(buffer, src=0)

    @property
    def _module(self) -> Any:
        return self.lightning_module

    def _ranks_that_share_work(self) -> Any:
        """Those of a node, whose links are fast. But unlike nodes would round differently, and drift apart."""
        device, world = self.root_device, torch.distributed.group.WORLD
        if device.type == "cpu" or self.num_processes == self.world_size:
            return world
        are_alike = len(set(from_all((describe(device).name, self.num_processes)))) == 1
        return torch.distributed.new_subgroups(self.num_processes)[0] if are_alike else world

    def _settle_buckets(self) -> None:
        """DDP regroups its gradients after the first backward pass, which changes the order of the sums.

        A resumed run would meet that at another step than the unbroken one, so do it before any real step.
        """
        assert self.model is not None
        buffers = [buffer.clone() for buffer in self._module.buffers()]
        module, batch = self._module, self._module.blank_batch(2)
        with torch.compiler.set_stance("force_eager"):
            with self.precision_plugin.forward_context(), outside_the_loop(module):
                loss: Any = self._forward_redirection(self.model, module, "loss_of", batch)
            loss.backward()  # which may run each block again
        unused = [name for name, weight in module.named_parameters() if weight.requires_grad and weight.grad is None]
        if unused and not self._ddp_kwargs["find_unused_parameters"]:
            raise InputError(
                f"the loss does not use {some_of(unused)}, and other ranks would wait for their gradients. "
                "Call requires_grad_(False) on them, or set trainer.strategy to ddp_find_unused_parameters_true."
            )
        self._module.zero_grad()
        for buffer, before in zip(self._module.buffers(), buffers, strict=True):
            buffer.copy_(before)


def _exchange_in_bf16(state: Any, bucket: torch.distributed.GradBucket) -> torch.futures.Future[torch.Tensor]:
    """DDP refuses this hook by its name unless the backend is NCCL, though gloo can sum in bf16 too."""
    return bf16_compress_hook(state, bucket)


def strategy_for(device: torch.device, rank: Rank, name: str, speed: SpeedSettings) -> Strategy:
    if rank.world_size == 1:
        return SingleDeviceStrategy(device)
    return RepeatableDDP(device, rank, name == "ddp_find_unused_parameters_true", speed)
