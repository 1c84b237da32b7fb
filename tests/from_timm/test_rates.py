"""The rate of each update, against timm's own factory, samplers and loaders, driven as its train.py drives them."""

from argparse import Namespace

import pytest
import torch
import yaml
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from timm.data.distributed_sampler import RepeatAugSampler
from timm.data.readers.reader_wds import ReaderWds
from timm.scheduler import create_scheduler_v2, scheduler_kwargs
from torch.utils.data import BatchSampler, DistributedSampler

import pretrain
from pretrain.optim.schedule import build_schedule
from pretrain.settings.layers import layer_of
from pretrain.settings.resolve import resolve

# What an args.yaml holds of the schedule, with train.py's defaults.
SAVED = {"sched": "cosine", "epochs": 8, "lr": 0.1, "warmup_lr": 1e-5, "min_lr": 0, "warmup_epochs": 5, "seed": 42}
SAVED |= {"decay_epochs": 90, "decay_milestones": [90, 180, 270], "decay_rate": 0.1, "lr_cycle_decay": 0.5}
SAVED |= {"batch_size": 4, "grad_accum_steps": 1, "aug_repeats": 0, "model": "test_vit", "drop_path": 0.0}


def timms_rates(saved, gpus, images, sampler=None):
    args, data = Namespace(**saved), range(images)
    sampler = sampler or (RepeatAugSampler if args.aug_repeats else DistributedSampler)(data, gpus, 0)
    updates = len(range(0, len(BatchSampler(sampler, args.batch_size, drop_last=True)), args.grad_accum_steps))
    optimizer, rates = torch.optim.SGD([torch.zeros(1)], args.lr), []
    scheduler, epochs = create_scheduler_v2(optimizer, **scheduler_kwargs(args), updates_per_epoch=updates)
    for epoch in range(epochs):
        for _ in range(updates):
            rates.append(optimizer.param_groups[0]["lr"])
            if scheduler:
                scheduler.step_update(len(rates))
        if scheduler:
            scheduler.step(epoch + 1)
    return pytest.approx(rates, rel=1e-9, abs=1e-15)


def our_rates(saved, gpus, images):
    config = yaml.safe_load(pretrain.convert(yaml.dump(saved), gpus=gpus, images=images))
    own = resolve([layer_of(config, "the config")]).settings
    epoch = config["trainer"].get("limit_train_batches") or images // own.data.global_batch_size
    total = config["trainer"].get("max_steps") or own.trainer.max_epochs * epoch
    return list(map(build_schedule(own.model, epoch, total), range(total)))


@pytest.mark.parametrize("on_updates", [False, True])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"warmup_epochs": 0, "min_lr": 1e-3},
        {"warmup_epochs": 2, "warmup_prefix": True},
        {"cooldown_epochs": 3, "min_lr": 1e-3, "lr_k_decay": 1.5},
        {"lr_cycle_limit": 3, "lr_cycle_mul": 1.5, "epochs": 3, "warmup_epochs": 1},
        {"lr_noise": [0.2, 0.9], "seed": 7},
        {"sched": "tanh"},
        {"sched": "poly", "decay_rate": 2.0},
        {"sched": "step", "decay_epochs": 2.4, "decay_rate": 0.97, "warmup_epochs": 1},
        {"sched": "multistep", "decay_milestones": [3, 6], "warmup_epochs": 1, "warmup_prefix": True},
        {"sched": "constant", "warmup_epochs": 2},
        {"sched": "wsd", "warmup_epochs": 1, "decay_epochs": 3, "min_lr": 1e-3},
        {"sched": "rsqrt", "warmup_epochs": 1, "decay_epochs": None},
        {"sched": "none"},
    ],
    ids=str,
)
def test_each_schedule_has_timms_rate_at_every_update(changes, on_updates):
    saved = SAVED | changes | {"sched_on_updates": on_updates}
    assert our_rates(saved, 1, 22) == timms_rates(saved, 1, 22)


@settings(max_examples=40)
@given(st.integers(1, 4), st.integers(1, 3), st.integers(256, 700), st.booleans(), st.booleans())
def test_an_epoch_has_timms_updates_on_any_number_of_gpus(gpus, accumulation, images, repeats, on_updates):
    assume(gpus > 1 or not repeats)  # timm refuses that
    saved = SAVED | {"batch_size": 16, "grad_accum_steps": accumulation, "aug_repeats": 3 * repeats}
    saved |= {"sched_on_updates": on_updates, "epochs": 3, "warmup_epochs": 1}
    assert our_rates(saved, gpus, images) == timms_rates(saved, gpus, images)


@pytest.mark.parametrize(("gpus", "workers", "images"), [(1, 4, 70), (3, 2, 100), (2, 1, 64)])
def test_an_epoch_of_shards_is_padded_for_each_worker_as_in_timm(gpus, workers, images):
    reader = ReaderWds("shards", name="set", split="a.tar", is_training=True, num_samples=images, batch_size=4)
    reader.dist_num_replicas = gpus
    reader.set_loader_cfg(workers)
    saved = SAVED | {"dataset": "wds/set", "data_dir": "shards", "workers": workers}
    assert our_rates(saved, gpus, images) == timms_rates(saved, gpus, images, reader)
