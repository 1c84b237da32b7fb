"""Builds the optimizer: one of four fused ones, which skip a step without asking the host, or timm's, or any class."""

import inspect
import io
import pickle
from collections.abc import Collection, Iterator
from fnmatch import fnmatch
from typing import Any
from weakref import WeakSet

import torch
from timm.optim import Lookahead, get_optimizer_info, list_optimizers, param_groups_layer_decay
from timm.optim import get_optimizer_class as timm_class
from torch import Tensor, nn
from torch.optim import Optimizer

from pretrain.errors import InputError, gist_of, suggest
from pretrain.optim.adamw import AdamW
from pretrain.optim.lamb import Lamb
from pretrain.optim.muon import Muon
from pretrain.settings.class_paths import import_class, instantiate
from pretrain.settings.model import ModelSettings, choice_name

Group = dict[str, Any]

FUSED = ("adamw", "sgd", "lamb")
SHARED_OPTIONS = ("betas", "eps", "momentum", "nesterov")
"""Settings under `model` that are the arguments of that name of many optimizers."""
# What a group holds of the settings that a resume may change. The rest can be state, such as a count of steps.
_FROM_SETTINGS = (*SHARED_OPTIONS, "params", "lr", "weight_decay", "beta1", "betas_1d", "max_lr_snapshot")
_FOR_GPUS_ONLY = ("apex", "bitsandbytes", "deepspeed")
_FIX = "Correct its arguments, or choose another optimizer."
_LOOKAHEAD = "lookahead_"
_BUILT_HERE: WeakSet[Optimizer] = WeakSet()


def parameter_groups(network: nn.Module, weight_decay: float, layer_decay: float | None = None) -> list[Group]:
    """Two for each rate, even if empty, so that a saved optimizer fits whatever the weight decay is now.

    The first group learns at the schedule's own rate, which is the one that is logged.
    """
    layers = param_groups_layer_decay(network, layer_decay=layer_decay) if layer_decay else []
    scales = {parameter: layer["lr_scale"] for layer in layers for parameter in layer["params"]}
    groups = {scale: _pair(weight_decay, scale) for scale in sorted({1.0, *scales.values()}, reverse=True)}
    for parameter, is_exempt in _trained(network, _exempt_names(network)):
        groups[scales.get(parameter, 1.0)][is_exempt]["params"].append(parameter)
    return [group for pair in groups.values() for group in pair]


def groups_beside(network: nn.Module, whole: nn.Module, weight_decay: float) -> list[Group]:
    """Of all else that `whole` trains, such as an objective's heads. Empty if there is nothing, as in older runs."""
    exempt = [f"{name}.{each}" for name, child in whole.named_children() for each in _exempt_names(child)]
    groups, known = _pair(weight_decay, 1.0), set(network.parameters())
    for parameter, is_exempt in _trained(whole, [*exempt, *_exempt_names(whole)]):
        if parameter not in known:
            groups[is_exempt]["params"].append(parameter)
    return groups if any(group["params"] for group in groups) else []


def _pair(weight_decay: float, scale: float) -> list[Group]:
    return [{"params": [], "weight_decay": decay, "lr_scale": scale} for decay in (weight_decay, 0.0)]


def _exempt_names(module: nn.Module) -> list[str]:
    return list(getattr(module, "no_weight_decay", list)())


def _trained(module: nn.Module, exempt_names: list[str]) -> Iterator[tuple[nn.Parameter, bool]]:
    """Each parameter that learns, and whether it is exempt from weight decay."""
    for name, parameter in module.named_parameters():
        if parameter.requires_grad:
            is_named = name.endswith(".bias") or any(fnmatch(name, pattern) for pattern in exempt_names)
            yield parameter, is_named or parameter.ndim <= 1


def set_rate(optimizer: Optimizer, rate: float) -> None:
    """Torch itself ignores `lr_scale`."""
    for group in optimizer.param_groups:
        group["lr"] = rate * group.get("lr_scale", 1.0)


def build_optimizer(
    groups: list[Group], settings: ModelSettings, matrices: Collection[Tensor] | None = None
) -> Optimizer:
    """`matrices` are the weights that Muon takes."""
    name, arguments = settings.optimizer, settings.optimizer_kwargs
    if name not in FUSED:
        groups = [group for group in groups if group["params"]]  # some look at a group's first parameter
    try:
        if isinstance(name, dict):
            optimizer = _from_class_path(groups, name, settings)
        elif name == "muon":
            options = _changed_options(Muon, settings) | _checked_arguments(Muon, settings)
            optimizer = Muon(groups, settings.lr, matrices, **options)
        elif name in FUSED and not (name == "lamb" and arguments):  # only timm's LAMB has more arguments
            optimizer = _fused(groups, settings)
        else:
            optimizer = _from_timm(groups, name, settings)
    except (ValueError, TypeError, LookupError, AssertionError, ImportError, RuntimeError) as error:
        raise InputError(f"model.optimizer: cannot make {choice_name(name)}: {gist_of(error)}. {_FIX}") from None
    optimizer.register_load_state_dict_pre_hook(_keep_own_options)
    optimizer.register_load_state_dict_post_hook(prepare_for_skips)
    _BUILT_HERE.add(optimizer)
    return Lookahead(optimizer) if isinstance(name, str) and name.lower().startswith(_LOOKAHEAD) else optimizer


def is_plain_choice(settings: ModelSettings) -> bool:
    """One of the fused optimizers without further arguments, so the settings say all about it."""
    return settings.optimizer in FUSED and not settings.optimizer_kwargs


def follows_settings(optimizer: Optimizer) -> bool:
    """False for one that a subclass's `configure_optimizers` made by itself."""
    return unwrapped(optimizer) in _BUILT_HERE


def _fused(groups: list[Group], settings: ModelSettings) -> Optimizer:
    options: dict[str, Any] = {"betas": settings.betas, "eps": settings.eps}
    if settings.optimizer == "lamb":
        return Lamb(groups, settings.lr, **options)
    if settings.optimizer == "adamw" and not settings.optimizer_kwargs:
        return AdamW(groups, settings.lr, fused=True, **options)
    kind: Any = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.SGD
    if kind is torch.optim.SGD:
        momentum = settings.optimizer_kwargs.get("momentum", settings.momentum)
        options = {"momentum": momentum, "nesterov": settings.nesterov and momentum > 0}
    return kind(groups, settings.lr, **{"fused": True} | options | _checked_arguments(kind, settings))


def _from_timm(groups: list[Group], name: str, settings: ModelSettings) -> Optimizer:
    """As timm's factory, which however passes over a prefix that it does not know, and over betas and eps."""
    plain, known = name.lower().removeprefix(_LOOKAHEAD), [str(each) for each in list_optimizers()]
    if plain not in known:
        hint = suggest(plain, known) or " timm.optim.list_optimizers() gives the names."
        raise InputError(
            f"model.optimizer: timm has no optimizer {name}.{hint} A class needs class_path: module.Class."
        )
    info = get_optimizer_info(plain)
    kind = timm_class(plain, bind_defaults=False)
    options = {"momentum": settings.momentum} if info.has_momentum else {}
    options |= {"eps": settings.eps} if name == "lamb" else {}
    options |= (info.defaults or {}) | _changed_options(kind, settings) | _checked_arguments(kind, settings)
    return kind(groups, lr=settings.lr, **options)


def _from_class_path(groups: list[Group], spec: dict[str, Any], settings: ModelSettings) -> Optimizer:
    if settings.optimizer_kwargs:
        raise InputError("model.optimizer_kwargs is for an optimizer's name. Move them to model.optimizer's init_args.")
    kind = import_class(spec.get("class_path"), (Optimizer,), "model.optimizer")
    own = {name for part in ("init_args", "dict_kwargs") if isinstance(spec.get(part), dict) for name in spec[part]}
    _refuse_rate_and_decay(own, "model.optimizer")
    options = {name: value for name, value in _changed_options(kind, settings).items() if name not in own}
    return instantiate(spec, (Optimizer,), "model.optimizer", params=groups, lr=settings.lr, **options)


def _changed_options(kind: Any, settings: ModelSettings) -> dict[str, Any]:
    """The defaults of these settings are AdamW's and SGD's. Another optimizer keeps its own, until one is changed."""
    taken = inspect.signature(kind).parameters
    return {name: getattr(settings, name) for name in settings.changed(SHARED_OPTIONS) if name in taken}


def _checked_arguments(kind: Any, settings: ModelSettings) -> dict[str, Any]:
    arguments, taken = settings.optimizer_kwargs, list(inspect.signature(kind).parameters)[1:]
    _refuse_rate_and_decay(set(arguments), "model.optimizer_kwargs")
    for name in sorted(arguments.keys() - taken):
        hint = suggest(name, taken) or f" It takes: {', '.join(taken)}."
        raise InputError(f"model.optimizer_kwargs: {settings.optimizer} has no argument {name}.{hint}")
    return {name: tuple(value) if isinstance(value, list) else value for name, value in arguments.items()}


def _refuse_rate_and_decay(names: set[str], key: str) -> None:
    for name in sorted(names & {"lr", "weight_decay"}):
        raise InputError(f"{key}: {name} is set for each group of parameters. Move it to model.{name}.")


def unwrapped(optimizer: Optimizer) -> Optimizer:
    """timm's Lookahead has neither state nor hooks of its own."""
    return optimizer._base_optimizer if isinstance(optimizer, Lookahead) else optimizer


def require_plain_steps(optimizer: Optimizer, key: str) -> None:
    """A step's gradients are summed over micro-batches and ranks, and judged, before the optimizer sees them."""
    closure = inspect.signature(optimizer.step).parameters.get("closure")
    if getattr(optimizer, "is_second_order", False):
        need = "second derivatives"
    elif closure and closure.default is closure.empty:
        need = "a closure that computes the loss again"
    else:
        return
    name = type(unwrapped(optimizer)).__name__
    raise InputError(f"{key}: {name} needs {need}, and a step here has only its gradients. Choose another optimizer.")


def try_optimizer(settings: ModelSettings) -> None:
    """Steps a small weight and bias, and reads the state back as a resume would, so that a dry run finds what fails."""
    layer, stored = nn.Linear(4, 4), io.BytesIO()
    optimizer = build_optimizer(parameter_groups(layer, settings.weight_decay), settings)
    name = choice_name(settings.optimizer)
    require_plain_steps(optimizer, "model.optimizer")
    if hasattr(optimizer, "train") and hasattr(optimizer, "eval"):
        raise InputError(
            f"model.optimizer: {name} has train and eval modes, and a change of mode rounds the weights, so a resume "
            "would not be exact. For a run of open length, take another optimizer and model.schedule cooldown."
        )
    if type(unwrapped(optimizer)).__module__.partition(".")[0] in _FOR_GPUS_ONLY:
        return
    layer(torch.ones(4)).sum().backward()
    try:
        with torch.compiler.set_stance("force_eager"):
            optimizer.step()
        torch.save(optimizer.state_dict(), stored)
        optimizer.load_state_dict(torch.load(io.BytesIO(stored.getvalue()), weights_only=True))
    except (pickle.UnpicklingError, pickle.PicklingError):
        raise InputError(
            f"model.optimizer: the state of {name} holds objects that a checkpoint cannot store, so "
            "no run could resume. Let its state_dict give only tensors, numbers, text, lists and dicts."
        ) from None
    except Exception as error:
        raise InputError(f"model.optimizer: {name} failed in a trial step: {gist_of(error)}. {_FIX}") from None


def _keep_own_options(optimizer: Optimizer, saved: dict[str, Any]) -> dict[str, Any]:
    """A saved optimizer would bring back its old weight decay and betas. It may also lack the last groups."""
    groups = optimizer.state_dict()["param_groups"]
    for own, stored in zip(groups, saved["param_groups"], strict=False):
        kept = ("params",) if "initial_lr" in own else _FROM_SETTINGS  # a scheduler's state is in the groups too
        own |= {name: value for name, value in stored.items() if name not in kept}
    return {**saved, "param_groups": groups}


def skips_on_device(optimizer: Optimizer) -> bool:
    """As the fused ones do, without asking the host."""
    return getattr(optimizer, "_step_supports_amp_scaling", False)


def prepare_for_skips(optimizer: Optimizer) -> None:
    """Fused SGD leaves its momentum uninitialised if its first step is skipped."""
    if isinstance(optimizer, torch.optim.SGD) and optimizer.defaults["fused"]:
        for group in optimizer.param_groups:
            for parameter in group["params"] if group["momentum"] else ():
                if optimizer.state[parameter].get("momentum_buffer") is None:
                    optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
