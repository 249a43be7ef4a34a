"""The optimisers of a run, stepped, saved and restored as one."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from rscount.network.devices import choose_half
from rscount.network.layers import ConvUnit
from rscount.training.recipe import Recipe

_MOMENTUM = 0.95
_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 4
_ADAM_SIZE = 0.2
"""The typical size of an element of Adam's update, so that one learning rate serves both."""


class Muon(torch.optim.Optimizer):
    """Momentum whose update is orthogonalised (Jordan et al. 2024).

    torch's own takes only matrices, and always works in bfloat16, which most CPUs emulate.
    """

    def __init__(self, kernels: Iterable[Tensor], weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(kernels, {"lr": 0.0, "weight_decay": weight_decay})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        [group] = self.param_groups
        for kernel in group["params"]:
            if kernel.grad is None:
                continue
            if not (state := self.state[kernel]):
                state["momentum"] = torch.zeros_like(kernel)
            ahead = kernel.grad.lerp(state["momentum"].lerp_(kernel.grad, 1 - _MOMENTUM), _MOMENTUM)
            rows = ahead.permute(0, 2, 3, 1)  # The order in memory, so that flattening is free.
            update = orthogonalised(rows.flatten(1).to(self._dtype))
            kernel.mul_(1 - group["lr"] * group["weight_decay"]).add_(
                update.reshape(rows.shape).permute(0, 3, 1, 2),
                alpha=-group["lr"] * _ADAM_SIZE * max(update.shape) ** 0.5,
            )


def orthogonalised(matrix: Tensor) -> Tensor:
    """`matrix` with every singular value moved near 1, by Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = _QUINTIC
    x: Tensor = matrix / (matrix.norm() + 1e-12)
    for _ in range(_ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def optimisers_for(network: nn.Module, recipe: Recipe) -> dict[str, torch.optim.Optimizer]:
    """By the names that a checkpoint stores them under."""
    if recipe.optimiser == "adamw":
        everything = network.parameters()
        return {
            "optimiser": torch.optim.AdamW(everything, weight_decay=recipe.weight_decay, fused=True)
        }
    units = (module for module in network.modules() if isinstance(module, ConvUnit))
    kernels = dict.fromkeys(unit.conv.weight for unit in units if unit.norm or unit.relu)
    others = [parameter for parameter in network.parameters() if parameter not in kernels]
    # In float32, orthogonalising takes a fifth of a step.
    is_half = choose_half(recipe.precision, others[0].device) is torch.bfloat16
    return {
        "optimiser": torch.optim.AdamW(others, weight_decay=0, fused=True),
        "muon": Muon(kernels, recipe.weight_decay, torch.bfloat16 if is_half else torch.float32),
    }


def optimiser_tensors(optimiser: torch.optim.Optimizer) -> dict[str, Tensor]:
    state = optimiser.state_dict()["state"]
    return {f"{index}.{name}": value for index, own in state.items() for name, value in own.items()}


def restore_optimiser(optimiser: torch.optim.Optimizer, tensors: dict[str, Tensor]) -> None:
    parameters = optimiser.param_groups[0]["params"]
    state: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, value in tensors.items():
        index, name = key.split(".")
        # The fused kernel walks moments and weights side by side, so their layouts must agree.
        like = parameters[int(index)]
        state[int(index)][name] = torch.empty_like(like).copy_(value) if value.ndim else value
    optimiser.load_state_dict(optimiser.state_dict() | {"state": dict(state)})
