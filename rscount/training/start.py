"""Starting from another model's weights: the one that `--from` names, or the shipped ones."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rscount.imagery.bands import GREY
from rscount.model.file import Model
from rscount.network.dinov2 import Dinov2Head
from rscount.network.onkl import OnKLNet
from rscount.network.weights import load_network, load_teacher_head
from rscount.support.class_names import class_key


@torch.no_grad()
def inherit(network: OnKLNet, start: Model, bands: Sequence[str], classes: Sequence[str]) -> None:
    """Copy `start`'s weights into a network that has its own bands and classes."""
    source = load_network(start)
    weights, rows = source.state_dict(), _class_rows(start, classes)
    first = "shared.layers.0.conv.weight"
    weights[first] = _for_bands(weights[first], start.card.bands, bands)
    del weights["shared.mean"], weights["shared.spread"]
    for branch in ("teacher", "student"):
        name, outputs = getattr(source, branch).head.class_outputs(rows)
        _keep_outputs(weights, network, f"{branch}.head.{name}", outputs)
    _load_what_fits(network, weights)


@torch.no_grad()
def inherit_head(
    head: Dinov2Head, start: Model, bands: Sequence[str], classes: Sequence[str]
) -> None:
    """The same for the head of a DINOv2 teacher, if `start` had one."""
    weights = load_teacher_head(start)
    first, last = "from_pixels.0.conv.weight", "head.out.conv.bias"
    if first not in weights or last not in weights:
        return
    weights[first] = _for_bands(weights[first], start.card.bands, bands)
    others = range(len(start.card.classes), len(weights[last]))
    _keep_outputs(weights, head, "head.out", [*_class_rows(start, classes), *others])
    _load_what_fits(head, weights)


def _class_rows(start: Model, classes: Sequence[str]) -> list[int]:
    """A new class begins as a copy of the first: nearer than noise, and quickly unlearned."""
    known = [class_key(name) for name in start.card.classes]
    return [known.index(key) if key in known else 0 for key in map(class_key, classes)]


def _keep_outputs(
    weights: dict[str, Tensor], module: nn.Module, layer: str, outputs: list[int]
) -> None:
    """Cut a last layer down to those outputs. Sizes, which come last, may be dropped or new."""
    own = module.state_dict()
    for key in (f"{layer}.conv.weight", f"{layer}.conv.bias"):
        kept = weights[key][outputs][: len(own[key])]
        if kept.shape[1:] == own[key].shape[1:]:
            weights[key] = torch.cat([kept, own[key][len(kept) :]])


def _load_what_fits(module: nn.Module, weights: dict[str, Tensor]) -> None:
    """The preset owns the layers. One that the start lacks, or has in another size, stays new."""
    shapes = {key: value.shape for key, value in module.state_dict().items()}
    fitting = {key: value for key, value in weights.items() if shapes.get(key) == value.shape}
    module.load_state_dict(fitting, strict=False)


def _for_bands(kernel: Tensor, known: Sequence[str], bands: Sequence[str]) -> Tensor:
    if tuple(bands) == GREY:
        return kernel.sum(1, keepdim=True)
    if not set(bands) & set(known):
        cycled = [number % len(known) for number in range(len(bands))]
        return kernel[:, cycled] * len(known) / len(bands)
    # A new band starts silent, so that the network still computes what it did.
    planes = dict(zip(known, kernel.unbind(1), strict=True))
    return torch.stack([planes.get(band, torch.zeros_like(kernel[:, 0])) for band in bands], 1)
