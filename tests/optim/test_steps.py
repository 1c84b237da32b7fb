import pytest
import timm
import torch
from timm.optim import param_groups_weight_decay
from timm.scheduler import CosineLRScheduler

from pretrain.errors import InputError
from pretrain.optim.optimizers import parameter_groups
from pretrain.optim.schedule import WarmupCosine
from pretrain.optim.steps import Stage, Steps, count_steps
from pretrain.settings.schema import Settings
from pretrain.settings.trainer import TrainerSettings
from pretrain.training.logging.progress import Lines


def steps_of(samples=10_500, **trainer):
    return count_steps(Settings(trainer=TrainerSettings(**trainer)), samples)


def test_epochs_become_steps():
    steps = steps_of(max_epochs=7, check_val_every_n_epoch=3, min_epochs=2)
    assert (steps.per_epoch, steps.total, steps.least, steps.learning_rate.warmup_steps) == (10, 70, 20, 50)
    assert [step for step in range(1, 71) if steps.validates_after(step)] == [30, 60, 70]
    assert steps_of(max_epochs=7, max_steps=500).total == 500
    assert steps_of(max_epochs=7, val_check_interval=0.5).validate_every == 5
    assert steps_of(max_epochs=7, limit_train_batches=2).total == 14


def test_a_run_needs_a_length_and_a_whole_batch():
    with pytest.raises(InputError, match="max_epochs"):
        steps_of()
    with pytest.raises(InputError, match="global_batch_size"):
        steps_of(1000, max_epochs=1)


def test_the_rate_is_timms():
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    theirs = CosineLRScheduler(optimizer, 200, lr_min=1e-5, warmup_t=30, warmup_lr_init=1e-4, t_in_epochs=False)
    for step in range(200):
        theirs.step_update(step)
        assert WarmupCosine(0.1, 1e-4, 1e-5, 30, 200)(step) == pytest.approx(optimizer.param_groups[0]["lr"])


@pytest.mark.parametrize("arch", ["deit_tiny_patch16_224", "swin_tiny_patch4_window7_224"])
def test_the_same_parameters_decay_as_in_timm(arch):
    network = timm.create_model(arch)
    theirs = param_groups_weight_decay(network, 0.05, no_weight_decay_list=network.no_weight_decay())

    def decays(groups):
        return {id(parameter): group["weight_decay"] for group in groups for parameter in group["params"]}

    assert decays(parameter_groups(network, 0.05)) == decays(theirs)


def test_the_work_that_is_left_counts_larger_images_by_their_pixels(capsys):
    plain = Steps(100, 10, 0, None, None, (Stage(0, (40, 40)),))
    growing = plain.growing_through([(10, 10), (20, 20)], full_size_share=0.2)
    assert [plain.work_left(30), growing.work_left(30), growing.work_left(90)] == [70, 10 + 40 * 4 + 20 * 16, 10]
    Lines(growing, 1).show(30, {"lr": 1, "loss": 1, "images_per_second": 1, "skipped_steps": 0})
    assert "0:08:10 left" in capsys.readouterr().out
