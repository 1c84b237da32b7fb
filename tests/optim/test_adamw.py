import copy

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from pretrain.optim.adamw import AdamW


@pytest.mark.parametrize("options", [{}, {"amsgrad": True}])
def test_our_adamw_has_the_bits_of_torchs_through_skips_idle_weights_and_a_reload(options):
    torch.manual_seed(0)
    first = [torch.randn(5, 3), torch.randn(3), torch.randn(4, dtype=torch.float64), torch.randn(2)]
    ours, theirs = (
        kind([each.clone().requires_grad_() for each in first], 0.1, fused=True, **options)
        for kind in (AdamW, torch.optim.AdamW)
    )
    for step in range(8):
        gradients = [torch.randn_like(each) for each in first]
        for optimizer in (ours, theirs):
            optimizer.zero_grad()
            for at, weight in enumerate(optimizer.param_groups[0]["params"]):
                if (step, at) not in [(0, 3), (3, 0), (4, 1)]:
                    weight.grad = gradients[at].clone()
            optimizer.grad_scale, optimizer.found_inf = None, torch.tensor(float(step == 2))
            optimizer.step()
        if step == 5:
            ours.load_state_dict(copy.deepcopy(theirs.state_dict()))
        for view in (lambda each: each.param_groups[0]["params"], lambda each: each.state_dict()["state"]):
            torch.testing.assert_close(view(ours), view(theirs), rtol=0, atol=0)


def test_a_hook_on_our_adamw_fires_once_in_a_step():
    weight, calls = torch.ones(2, requires_grad=True), []
    torch.optim.AdamW([weight])  # torch now wraps the step of that class too
    optimizer = AdamW([weight], fused=True)
    with register_optimizer_step_post_hook(lambda *_: calls.append("of all optimizers")):
        optimizer.step()
    optimizer.register_step_post_hook(lambda *_: calls.append("post"))
    optimizer.register_step_pre_hook(lambda _, args, kwargs: calls.extend(kwargs))
    optimizer.step(closure=lambda: None)
    assert calls == ["of all optimizers", "closure", "post"]


def test_the_closure_has_gradients_inside_a_wrapper_that_turns_them_off():
    weight = torch.ones(2, requires_grad=True)
    with torch.no_grad():
        AdamW([weight], 0.1, weight_decay=0, fused=True).step(lambda: weight.sum().backward())
    torch.testing.assert_close(weight, torch.full((2,), 0.9))
