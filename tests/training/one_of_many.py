"""`pretrain` as one rank of a world whose other ranks are torch's fake process group."""

import sys

import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

from pretrain.cli.main import main
from pretrain.host import collectives as peers
from pretrain.training import fit
from pretrain.training.device import strategy


def connect(rank, *_):
    dist.init_process_group("fake", rank=rank.index, world_size=rank.world_size, store=FakeStore())


def decided_alone(decide):
    """No first rank answers, and a fresh run's first attempt is the same for all."""
    return peers.decided_by_first(decide) if dist.get_rank() == 0 else fit.Attempt()


def exchange(_, bucket):
    """DDP needs the sum in a future, and the fake group's are empty."""
    dist.all_reduce(bucket.buffer())
    (done := torch.futures.Future()).set_result(bucket.buffer())
    return done


strategy.RepeatableDDP._register_ddp_hooks = lambda ddp: ddp.model.register_comm_hook(None, exchange)
fit.connect, fit.decided_by_first = connect, decided_alone
dist.broadcast_object_list = lambda *_, **__: None
sys.exit(main())
