"""Each schedule against timm's or torch's."""

from dataclasses import dataclass

import pytest
import torch
from timm.scheduler import CosineLRScheduler, MultiStepLRScheduler
from torch.optim import lr_scheduler

from pretrain.errors import InputError
from pretrain.optim.schedule import Schedule, build_schedule
from pretrain.settings.model import ModelSettings


def ours(**model):
    schedule = build_schedule(ModelSettings(lr=0.1, warmup_lr=0.01, min_lr=0.001, warmup_epochs=2, **model), 10, 100)
    return [schedule(step) for step in range(100)]


def theirs(make):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    scheduler, rates = make(optimizer), []
    for step in range(1, 101):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step_update(step) if hasattr(scheduler, "step_update") else scheduler.step()
    return pytest.approx(rates)


def lines(*pieces):
    """Each is the first and last share of the peak, and its length."""
    ends = [sum(each[2] for each in pieces[:count]) for count in range(1, len(pieces))]
    return lambda it: lr_scheduler.SequentialLR(it, [lr_scheduler.LinearLR(it, *each) for each in pieces], ends)


def test_the_cosine_after_the_warmup_is_timms_with_its_prefix():
    options = {"warmup_t": 20, "warmup_lr_init": 0.01, "warmup_prefix": True, "t_in_epochs": False}
    assert ours(schedule="cosine_after_warmup") == theirs(lambda it: CosineLRScheduler(it, 80, 0.001, **options))


def test_linear_and_cooldown_are_torchs():
    assert ours(schedule="linear") == theirs(lines((0.1, 1, 20), (1, 0.01, 80)))
    assert ours(schedule="cooldown") == theirs(lines((0.1, 1, 20), (1, 1, 60), (1, 0.01, 20)))
    assert ours(schedule="cooldown", cooldown_share=1) == ours(schedule="linear")


@pytest.mark.parametrize(
    ("model", "milestones"), [({}, [50, 75]), ({"decay_epochs": [3, 6.5]}, [30, 65]), ({"decay_steps": [41]}, [41])]
)
def test_steps_are_torchs_after_timms_warmup(model, milestones):
    rates = ours(schedule="steps", decay_rate=0.5, **model)
    assert [0.1] * 20 + rates[20:] == theirs(lambda it: lr_scheduler.MultiStepLR(it, milestones, 0.5))
    options = {"warmup_t": 20, "warmup_lr_init": 0.01, "t_in_epochs": False}
    assert rates[:20] + [0.1] * 80 == theirs(lambda it: MultiStepLRScheduler(it, [], **options))


@dataclass
class Falling(Schedule):
    by: float = 0.0

    def after_warmup(self, step):
        return self.peak - self.by * step


def test_a_schedule_of_ones_own_gets_the_warmup_and_is_tried_first():
    own = {"class_path": f"{__name__}.Falling"}
    assert ours(schedule=own) == ours(schedule="cosine")[:20] + [0.1] * 80
    with pytest.raises(InputError, match="at step 51, Falling gives -"):
        ours(schedule=own | {"init_args": {"by": 0.002}})
