"""Every optimizer that timm knows, through the precision plugin, against timm's own factory."""

import copy
from types import SimpleNamespace

import pytest
import torch
from timm.optim import create_optimizer_v2, get_optimizer_info, list_optimizers
from torch import nn

from pretrain.errors import InputError
from pretrain.optim.optimizers import FUSED, build_optimizer, groups_beside, parameter_groups, try_optimizer
from pretrain.settings.model import ModelSettings
from pretrain.training.checkpoints.saving import SafeCheckpointIO
from pretrain.training.device.precision import SkippingPrecision

pytestmark = pytest.mark.filterwarnings("ignore:It is highly recommended")

INSTALLED = [name for name in list_optimizers() if not isinstance(get_optimizer_info(name).opt_class, str)]
NAMES = [*(name for name in INSTALLED if name != "adahessian"), "lookahead_adamw", "lookahead_lamb", "lookahead_kron"]


@pytest.fixture(autouse=True)
def _eager():
    with torch.compiler.set_stance("force_eager"):  # Kron compiles itself
        yield


def small_network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(4, 4, 2), nn.Flatten(), nn.Linear(4, 4)).to(memory_format=torch.channels_last)


class Stepper:
    def __init__(self, network=None, **model):
        self.network, self.plugin = network or small_network(), SkippingPrecision()
        self.optimizer = build_optimizer(parameter_groups(self.network, 0.05), ModelSettings(**model))
        self.plugin.connect(self.network, [self.optimizer], [])
        self.plugin._after_closure = lambda *_: None

    def step(self, number, factor=1.0):
        self.plugin.optimizer_step(self.optimizer, None, lambda: backward(self.network, number, factor))

    def state(self):
        saved = copy.deepcopy(self.optimizer.state_dict())
        counts = [group.get(key, 0) for group in saved["param_groups"] for key in ("step", "lookahead_step")]
        return [copy.deepcopy(self.network.state_dict()), saved["state"], counts, saved.get("rng_state", ((), ()))[1]]


def backward(network, number, factor=1.0):
    torch.manual_seed(number)
    network.zero_grad()
    (network(torch.randn(3, 4, 2, 2)).square().mean() * factor).backward()


@pytest.mark.parametrize("name", NAMES)
def test_it_is_timms_despite_skipped_steps_and_a_resume(name):
    ours, reference = Stepper(optimizer=name), small_network()
    theirs = create_optimizer_v2(reference, name, lr=1e-3, weight_decay=0.05)
    if "kron" in name:  # it draws for each parameter in turn
        theirs.param_groups.reverse()
    for number in range(7):
        before = ours.state()
        ours.step(number, torch.nan)
        if number:  # a fused one makes its zeros in the first step
            torch.testing.assert_close(ours.state(), before, rtol=0, atol=0)
        if number == 3:
            torch.save({"state_dict": {}, "optimizer_states": [ours.optimizer.state_dict()]}, "saved.ckpt")
            resumed = Stepper(copy.deepcopy(ours.network), optimizer=name)
            resumed.optimizer.load_state_dict(
                SafeCheckpointIO(None).load_checkpoint("saved.ckpt")["optimizer_states"][0]
            )
        for each in (ours, resumed) if number >= 3 else (ours,):
            each.step(number)
        backward(reference, number)
        theirs.step()
    torch.testing.assert_close(resumed.state(), ours.state(), rtol=0, atol=0)
    gap = 1e-6 if name in FUSED or "lamb" in name else 0  # LAMB sums its norms in the groups' order
    if name != "muon":  # ours: test_muon.py
        torch.testing.assert_close(ours.network.state_dict(), reference.state_dict(), rtol=0, atol=gap)
    try_optimizer(ModelSettings(optimizer=name))


@pytest.mark.parametrize("name", NAMES)
def test_changed_settings_hold_after_a_resume(name):
    old = Stepper(optimizer=name)
    old.step(0)
    betas = {} if "adan" in name else {"betas": (0.5, 0.6)}
    new = Stepper(optimizer=name, lr=0.3, eps=1e-3, momentum=0.4, **betas).optimizer
    wanted = copy.deepcopy(new.state_dict()["param_groups"])
    new.load_state_dict(old.optimizer.state_dict())
    for group, then in zip(new.state_dict()["param_groups"], wanted, strict=True):
        assert {key for key in then if group[key] != then[key]} <= {"lookahead_step"}


def test_settings_and_arguments_reach_the_optimizer():
    def defaults(**model):
        return SimpleNamespace(**Stepper(**model).optimizer.defaults)

    assert defaults(optimizer="lion").betas == (0.9, 0.99)
    assert defaults(optimizer="lion", betas=(0.8, 0.9)).betas == (0.8, 0.9)
    assert defaults(optimizer="adan", optimizer_kwargs={"betas": [0.1, 0.2, 0.3]}).betas == (0.1, 0.2, 0.3)
    assert vars(defaults(optimizer_kwargs={"amsgrad": True})).items() >= {"amsgrad": True, "fused": True}.items()
    lamb = defaults(optimizer="lamb", optimizer_kwargs={"trust_clip": True})
    assert (lamb.trust_clip, lamb.eps) == (True, 1e-8)
    rmsprop = defaults(optimizer={"class_path": "torch.optim.RMSprop", "init_args": {"alpha": 0.5}}, eps=0.1, lr=0.2)
    assert (rmsprop.alpha, rmsprop.eps, rmsprop.lr) == (0.5, 0.1, 0.2)


class ScheduleFree(torch.optim.SGD):
    train = eval = lambda self: None


class Pickling(torch.optim.SGD):
    def state_dict(self):
        return super().state_dict() | {"own": SimpleNamespace()}


@pytest.mark.parametrize(
    ("optimizer", "arguments", "message"),
    [
        ("adamww", {}, "Did you mean adamw?"),
        ("lookahed_lion", {}, "timm has no optimizer lookahed_lion"),
        ("adahessian", {}, "needs second derivatives"),
        ("lookahead_adahessian", {}, "Adahessian needs second derivatives"),
        ("fusedlamb", {}, "cannot make fusedlamb: .*APEX"),
        ("muon", {"ns_step": 3}, "Did you mean ns_steps?"),
        ("muon", {"ns_steps": "many"}, "muon.* Correct its arguments"),
        ("lion", {"lr": 0.1}, "Move it to model.lr"),
        ("adan", {"betas": [0.9, 0.99]}, "cannot make adan"),
        ({"class_path": "torch.optim.LBFGS"}, {}, "cannot make torch.optim.LBFGS"),
        ({"class_path": "torch.optim.SparseAdam"}, {}, "failed in a trial step"),
        ({"class_path": "torch.optim.Adam", "init_args": {"weight_decay": 0.1}}, {}, "Move it to model.weight_decay"),
        ({"class_path": "torch.optim.Adam"}, {"amsgrad": True}, "Move them to model.optimizer's init_args"),
        ({"class_path": "torch.nn.Linear"}, {}, "subclass of Optimizer"),
        ({"class_path": f"{__name__}.ScheduleFree"}, {}, "train and eval modes"),
        ({"class_path": f"{__name__}.Pickling"}, {}, "no run could resume"),
    ],
)
def test_what_cannot_work_is_refused(optimizer, arguments, message):
    with pytest.raises(InputError, match=message):
        try_optimizer(ModelSettings(optimizer=optimizer, optimizer_kwargs=arguments))


def test_other_modules_follow_the_network_so_that_a_state_without_them_loads():
    old = Stepper()
    old.step(0)
    whole = nn.ModuleDict({"network": old.network, "ema": nn.Linear(1, 1).requires_grad_(False)})
    assert groups_beside(old.network, whole, 0.05) == []
    whole["head"] = head = nn.Linear(2, 2)
    head.token, head.no_weight_decay = nn.Parameter(torch.zeros(1, 2)), lambda: {"token"}
    new = build_optimizer(
        parameter_groups(old.network, 0.05) + groups_beside(old.network, whole, 0.05), ModelSettings()
    )
    new.load_state_dict(old.optimizer.state_dict())
    torch.testing.assert_close(new.state_dict()["state"], old.optimizer.state_dict()["state"])
    added = [(group["weight_decay"], list(map(id, group["params"]))) for group in new.param_groups[2:]]
    assert added == [(0.05, [id(head.weight)]), (0, [id(head.bias), id(head.token)])]
