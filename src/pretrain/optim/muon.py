"""Muon (Jordan et al., 2024) for the hidden matrices, and AdamW for the rest. It skips without asking the host."""

from collections import defaultdict
from collections.abc import Callable, Collection
from itertools import chain
from typing import Any

import torch
import torch.distributed as dist
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from pretrain.models.network import heads_of
from pretrain.optim.ema import Average
from pretrain.optim.fused import adamw_step, descend

_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315
_ADAMW_RMS = 0.2
"""The usual size of AdamW's update. Muon's is scaled to it, so that a recipe's rate carries over (Liu et al., 2025)."""
_LEAST_NORM = 1e-15
"""Below it the squares in a norm underflow, and the iteration would explode. A dead layer's momentum gets there."""
_NOT_HIDDEN = ("patch_embed", "stem", "cpb_mlp")  # the last makes SwinV2's biases


def hidden_matrices(network: nn.Module, objective: nn.Module) -> set[Tensor]:
    """The weights of all layers but the first and the head, and of an objective's own blocks, such as a decoder."""
    layers = [(name, layer) for name, layer in network.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    hidden = {layer for name, layer in layers[1:] if not any(part in name for part in _NOT_HIDDEN)}
    hidden -= {layer for head in heads_of(network) for layer in head.modules()}
    blocks = (each for each in objective.modules() if isinstance(each, Block))
    hidden |= {layer for block in blocks for layer in block.modules() if isinstance(layer, nn.Linear)}
    return {layer.weight for layer in hidden if getattr(layer, "groups", 1) == 1}


def orthogonalised(matrices: Tensor, steps: int, dtype: torch.dtype) -> Tensor:
    """Of (count, rows, columns): the same singular vectors, with all singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT, steps, dtype).mT
    a, b, c = _NEWTON_SCHULZ
    x = (matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=_LEAST_NORM)).to(dtype)
    for _ in range(steps):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.Optimizer):
    """Every rank keeps all state, so that any layout can resume. They share only the work of orthogonalising."""

    # The protocol of torch's fused optimizers: whoever judges the gradients sets these two before each step.
    _step_supports_amp_scaling = True
    grad_scale: Tensor | None
    found_inf: Tensor | None

    def __init__(
        self,
        params: Any,
        lr: float,
        matrices: Collection[Tensor] | None = None,
        weight_decay: float = 0.0,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_steps: int = 5,
        betas: tuple[float, float] = (0.9, 0.95),
        eps: float = 1e-8,
    ) -> None:
        """`matrices` are by default all weights with two dimensions. `betas` and `eps` are AdamW's."""
        options = {"momentum": momentum, "nesterov": nesterov, "ns_steps": ns_steps, "betas": betas, "eps": eps}
        # `fused` makes load_state_dict put the step counts on the device.
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "fused": True, **options})
        weights = (weight for group in self.param_groups for weight in group["params"])
        self.matrices = {weight for weight in weights if weight.ndim == 2} if matrices is None else matrices
        self.dtype = torch.float32
        """Of the orthogonalisation."""
        self.ranks: dist.ProcessGroup | None = None
        """Those that share it."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        groups = [(group, [each for each in group["params"] if each.grad is not None]) for group in self.param_groups]
        with torch.no_grad():
            if (scale := getattr(self, "grad_scale", None)) is not None:
                torch._foreach_div_([weight.grad for _, weights in groups for weight in weights], scale)
            skipped = getattr(self, "found_inf", None)
            for group, weights in groups:
                if rest := [weight for weight in weights if weight not in self.matrices]:
                    adamw_step(rest, rest, self.state, group, skipped)
            if matrices := [weight for _, weights in groups for weight in weights if weight in self.matrices]:
                moves = self._moves(matrices, skipped)
                for group, weights in groups:
                    if own := [weight for weight in weights if weight in moves]:
                        descend(own, [moves[weight] for weight in own], group["lr"], group["weight_decay"], skipped)
        return loss

    def _moves(self, matrices: list[Any], skipped: Tensor | None) -> dict[Tensor, Tensor]:
        """Matrices of one shape are worked on at once. Each rank fills in its own, and one sum joins them."""
        options, by_shape = self.param_groups[0], defaultdict(list)
        for weight in matrices:
            by_shape[weight.shape].append(weight)
        Average([*map(self._momentum, matrices)], [each.grad for each in matrices], options["momentum"]).update(skipped)
        rank, ranks = (self.ranks.rank(), self.ranks.size()) if self.ranks else (0, 1)
        sizes = [len(weights) * shape.numel() for shape, weights in by_shape.items()]
        joined, dealt = matrices[0].new_zeros(sum(sizes), dtype=self.dtype), 0
        for weights, part in zip(by_shape.values(), joined.split(sizes), strict=True):
            mine, dealt = slice((rank - dealt) % ranks, None, ranks), dealt + len(weights)
            if weights[mine]:
                directions = torch.stack([*map(self._momentum, weights[mine])]).flatten(2)
                if options["nesterov"]:
                    gradients = torch.stack([weight.grad for weight in weights[mine]]).flatten(2)
                    directions = gradients.lerp_(directions, options["momentum"])
                size = _ADAMW_RMS * max(directions.shape[1:]) ** 0.5
                moves = orthogonalised(directions, options["ns_steps"], self.dtype) * size
                part.view(len(weights), *moves.shape[1:])[mine] = moves
        if ranks > 1:
            dist.all_reduce(joined, group=self.ranks)
        stacks = (part.view(-1, *shape) for shape, part in zip(by_shape, joined.float().split(sizes), strict=True))
        return dict(zip(chain(*by_shape.values()), chain(*stacks), strict=True))

    def _momentum(self, weight: Tensor) -> Tensor:
        if not (state := self.state[weight]):
            state["momentum_buffer"] = torch.zeros_like(weight)
        return state["momentum_buffer"]
