"""Fits stored weights into a model, says what that took, and refuses weights of another model."""

import copy
import inspect
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import permutations
from typing import Any

import torch
from timm.models import adapt_input_conv
from timm.models.vision_transformer import checkpoint_filter_fn as vit_filter
from torch import nn

from pretrain.errors import InputError, some_of
from pretrain.models.formats.foreign import PART, networks_in, prefixes_by_fit
from pretrain.models.formats.model_folder import BUILT_BY
from pretrain.models.formats.stored import StoredWeights, Tensors, beside_the_network, under
from pretrain.models.network import NAME_THE_HEAD, heads_of
from pretrain.models.weights.grids import regridded
from pretrain.models.weights.outline import outline_of

# A model computes these for itself, but older versions of timm stored them.
_DERIVED = ("relative_position_index", "relative_coords_table", "attn_mask")
# Only pre-training had a use for these: masked autoencoders' parts, and the layer under a 21k head.
_OF_PRETRAINING = ("mask_token", "masked_embed", "decoder_", "lm_head.", "pre_logits.")


def load_weights(network: nn.Module, weights: StoredWeights, head_rows: Sequence[int] | None) -> list[str]:
    """Every tensor of the model is set, except that without `head_rows` it keeps its own head. Returns what changed."""
    own, head = network.state_dict(), _head_prefixes(network)
    fitted, done = _translated(network, weights, head_rows is not None)
    if not heads_of(network) and (head_rows is None or list(head_rows) != list(range(weights.head_size or 0))):
        raise InputError(f"{weights.origin} needs a new head, but it is unclear which layer that is. {NAME_THE_HEAD}")
    if head_rows is None:
        # A ViT has its last norm before or after the pooling. As in MAE's recipe, it is new if it changes sides.
        for old, new in permutations(("norm.", "fc_norm.")):
            if under(old, fitted) and under(new, own) and not (under(old, own) or under(new, fitted)):
                head, done = (*head, old, new), [*done, f"a new {new[:-1]} in place of {old[:-1]}, for another pooling"]
        fitted = {name: tensor for name, tensor in fitted.items() if not name.startswith(head)}
        fitted |= {name: tensor for name, tensor in own.items() if name.startswith(head)}
    else:
        classes, rows = (weights.head_size,), list(head_rows)
        fitted |= {name: t[rows] for name, t in fitted.items() if name.startswith(head) and t.shape[:1] == classes}
    # Before version 0.4, torch's BatchNorm did not count.
    fitted = {name: tensor for name, tensor in own.items() if name.endswith("num_batches_tracked")} | fitted
    _refuse_poor_match(weights, fitted, own, head)
    _refuse_other_heads(weights, network)
    network.load_state_dict(fitted)
    return done


def load_extras(module: Any, weights: StoredWeights) -> tuple[list[str], list[str]]:
    """Sets the rest of a LightningModule, after its network. Returns what was done, and the weights that stay new."""
    module.objective.after_loading(module.network)
    own, stored = _shapes(beside_the_network(module.state_dict())), _shapes(weights.extras)
    if backbone := module.objective.backbone:
        own = {name: shape for name, shape in own.items() if not name.startswith(f"objective.{backbone}.")}
        if weights.student:
            load_weights(module.network, weights.of_student(), None)
    fitting = {name: tensor for name, tensor in weights.extras.items() if own.get(name) == stored[name]}
    module.load_state_dict(fitting, strict=False)
    new = [name for name in own if name not in fitting]
    lists = {"also took": list(fitting), "left out": [name for name in stored if name not in fitting], "lacks": new}
    parameters = dict(module.named_parameters(remove_duplicate=False))
    return [f"{what} {some_of(names)}" for what, names in lists.items() if names], [n for n in new if n in parameters]


def _translated(network: nn.Module, weights: StoredWeights, keeps_head: bool) -> tuple[Tensors, list[str]]:
    """The tensors in the model's names and sizes, and what that took."""
    own = network.state_dict()
    prefix, *rivals = prefixes_by_fit(weights.tensors, own)
    if keeps_head and any(name.startswith("pre_logits") and name not in own for name in under(prefix, weights.tensors)):
        raise InputError(
            f"the head of {weights.origin} needs a pre_logits layer, which timm no longer builds. "
            "Fine-tune with --model.keep_head false."
        )
    if weights.npz and hasattr(network, "reset_classifier"):
        return _read_by_timm(network, weights), []
    fitted, done = _translated_below(prefix, network, weights)
    if prefix and own.keys() - fitted.keys():  # timm's filters know some wrappers, and need to see them
        whole, done_to_whole = _translated_below("", network, weights)
        if len(whole.keys() & own.keys()) > len(fitted.keys() & own.keys()):
            return whole, done_to_whole
    networks = dict.fromkeys([*rivals, *networks_in(weights.tensors)])
    if others := [each.strip(".") for each in networks if each not in ("", prefix)]:
        done.insert(0, f"guessed which network is meant ({PART} can take {some_of(others)})")
    return fitted, done


def _translated_below(prefix: str, network: nn.Module, weights: StoredWeights) -> tuple[Tensors, list[str]]:
    own, below = network.state_dict(), under(prefix, weights.tensors)
    spare = [name for name in below if name not in own and name.startswith(_OF_PRETRAINING)]
    fitted = stored = {
        name: t for name, t in below.items() if name in own or not (name.endswith(_DERIVED) or name in spare)
    }
    grids, resampled = regridded(network, weights, stored)
    if _shapes(stored) != _shapes(own):
        mask = {name: below[name] for name in spare if name == "mask_token"}  # timm knows DINOv2's names by it
        filtered = _filtered(network, stored | grids | mask, weights.antialias)
        fitted = _with_channels(network, {name: t for name, t in filtered.items() if name not in mask}, weights)
    # timm's filter may have resampled them once more, or taken off the class token's position.
    fitted = fitted | {n: t[:, -own[n].shape[1] :] if n == "pos_embed" else t for n, t in grids.items() if n in fitted}
    unused = [name for name in weights.tensors if not name.startswith(prefix)] + [prefix + name for name in spare]
    done = [*([f"took off the prefix {prefix}"] if prefix else []), *resampled, *_describe(stored, fitted)]
    return fitted, done + ([f"left out {some_of(unused)}"] if unused else [])


def _shapes(tensors: Tensors) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}


def _filtered(network: nn.Module, stored: Tensors, antialias: bool) -> Tensors:
    """timm's filter for the model's family knows its older names, and resizes position embeddings and bias tables."""
    families = (inspect.getmodule(kind) for kind in type(network).__mro__)
    convert = next(filter(None, (getattr(family, "checkpoint_filter_fn", None) for family in families)), None)
    options = {"adapt_layer_scale": True, "antialias": antialias} if convert is vit_filter else {}  # DeiT III's names
    widened = {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in stored.items()}
    # It trips over another model's weights in any number of ways, and those are refused by name later.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        return dict(convert(dict(widened), network, **options)) if convert else widened
    return widened


def _read_by_timm(network: Any, weights: StoredWeights) -> Tensors:
    """timm passes over what the file lacks or has to spare, so it reads into a copy that shows both."""
    blank = copy.deepcopy(network)
    blank.reset_classifier(weights.head_size or 0)
    for tensor in blank.parameters():
        tensor.data.fill_(torch.nan)
    with suppress(Exception):
        blank.load_pretrained(str(weights.npz))
    spare = {name: t for name, t in weights.tensors.items() if f"block_{len(getattr(blank, 'blocks', ()))}/" in name}
    return spare | {name: tensor for name, tensor in blank.state_dict().items() if not tensor.isnan().all()}


def _with_channels(network: nn.Module, tensors: Tensors, weights: StoredWeights) -> Tensors:
    """Filters are summed for grey images. For other channels they are repeated in turn, and scaled to the same sum."""
    known = (1, 3, len(weights.settings.get("data.mean", ())))  # a stem may fold pixels into channels
    for name, module in network.named_modules():
        if isinstance(module, nn.Conv2d) and (weight := tensors.get(f"{name}.weight")) is not None:
            if weight.ndim == 4 and module.groups == 1 and weight.shape[1] in known:
                adapted = adapt_input_conv(module.in_channels, weight, base_chans=weight.shape[1])
                return tensors | {f"{name}.weight": adapted}
            break  # only the first one sees the image
    return tensors


def _describe(before: Tensors, after: Tensors) -> Iterator[str]:
    if gone := [name for name in before if name not in after]:
        yield f"mapped {len(gone):,} names to timm's present ones, such as {gone[0]}"
    old, new = _shapes(before), _shapes(after)
    resized = [name for name in new if old.get(name, new[name]) != new[name] and "downsample" not in name]
    if tables := [name for name in resized if name.endswith("relative_position_bias_table")]:
        yield f"resized {len(tables)} bias tables from {old[tables[0]][0]} to {new[tables[0]][0]} offsets"
    yield from (f"resized {name} from {list(old[name])} to {list(new[name])}" for name in resized if name not in tables)


def _refuse_poor_match(weights: StoredWeights, fitted: Tensors, own: Tensors, head: tuple[str, ...]) -> None:
    origin, reshaped = weights.origin, [n for n in own if n in fitted and fitted[n].shape != own[n].shape]
    lacking, spare = [name for name in own if name not in fitted], [name for name in fitted if name not in own]
    differences = {
        "lacks": lacking,
        "has tensors that the model has no place for:": spare,
        "has another shape for": [f"{n} ({list(fitted[n].shape)}, not {list(own[n].shape)})" for n in reshaped],
    }
    if names := [*lacking, *spare, *reshaped]:
        found = "; ".join(f"it {what} {some_of(each)}" for what, each in differences.items() if each)
        fix = "Set model.arch, model.arch_kwargs and model.qk_norm to those of the weights."
        if all(name.startswith(head) for name in names):
            fix = "Only the head differs. Fine-tune with --model.keep_head false, or use `predict --predict.features`."
        elif all(name.startswith(("norm.", "fc_norm.")) for name in names):
            pooling = "avg" if "fc_norm.weight" in fitted else "token"
            fix = f"Its head was trained with another pooling. Add --model.arch_kwargs.global_pool {pooling}."
        elif weights.own_code.network or weights.settings.get("model.class_path"):
            fix = f"Give the classes that their run had, with their code as it was: {weights.flags_for(*BUILT_BY)}"
        elif len(lacking) > 0.9 * len(own):
            fix += " If they are right, timm does not know these names for that model, and it cannot be loaded."
        elif arch := weights.settings.get("model.arch"):
            fix += f" They {'look like' if 'model.arch' in weights.guesses else 'say that they are'} a {arch}."
        raise InputError(f"{origin} does not fit this model: {found}. {fix}")
    not_finite = (name for name, tensor in fitted.items() if not tensor.float().isfinite().all())
    if broken := [name for name in not_finite if not fitted[name].equal(own[name])]:  # a mask may hold infinity
        raise InputError(f"{origin} has NaN or infinity in {some_of(broken)}. Take an earlier checkpoint.")


def _refuse_other_heads(weights: StoredWeights, network: nn.Module) -> None:
    """No shape shows the number of attention heads, yet with another one the weights mean nothing."""
    settings, own = weights.settings, _attention_heads(network)
    if not (own and "model.arch_kwargs" in settings) or "model.arch" in weights.guesses or weights.own_code.network:
        return
    stored = {}
    with suppress(InputError):  # the tensors fit the model at hand, whatever they say they are
        stored = _attention_heads(outline_of(weights, settings) or nn.Module())
    for name in sorted(own.keys() & stored.keys()):
        (heads, size), (stored_heads, stored_size) = own[name], stored[name]
        # With another size the description is at fault, since the tensors fit: a script may change timm's model.
        if heads != stored_heads and size == stored_size:
            raise InputError(
                f"{weights.origin} does not fit this model: its {name} has {stored_heads} attention heads, not "
                f"{heads}. Leave model.arch and model.arch_kwargs out."
            )


def _attention_heads(network: nn.Module) -> dict[str, tuple[int, int]]:
    """For each attention module, its number of heads and the size of its largest tensor."""
    return {
        name: (heads, max((tensor.numel() for tensor in part.parameters()), default=0))
        for name, part in network.named_modules()
        if (heads := getattr(part, "num_heads", None))
    }


def _head_prefixes(network: nn.Module) -> tuple[str, ...]:
    heads = heads_of(network)
    return tuple(f"{name}." for name, module in network.named_modules() if module in heads)
