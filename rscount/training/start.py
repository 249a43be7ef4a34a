"""Starting from another model's weights: the one that `--from` names, or the shipped ones."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rscount.imagery.bands import GREY
from rscount.model.file import Model
from rscount.network.onkl import OnKLNet
from rscount.network.weights import load_network
from rscount.support.class_names import class_key

_FIRST_KERNEL = "shared.layers.0.conv.weight"


@torch.no_grad()
def inherit(network: OnKLNet, start: Model, bands: Sequence[str], classes: Sequence[str]) -> None:
    """Copy `start`'s weights into a network that has its own bands and classes."""
    source, own = load_network(start), network.state_dict()
    weights = source.state_dict()
    weights[_FIRST_KERNEL] = _for_bands(weights[_FIRST_KERNEL], start.card.bands, bands)
    weights["shared.mean"], weights["shared.spread"] = own["shared.mean"], own["shared.spread"]

    known = [class_key(name) for name in start.card.classes]
    # A new class begins as a copy of the first: nearer than noise, and quickly unlearned.
    rows = [known.index(key) if key in known else 0 for key in map(class_key, classes)]
    for branch in ("teacher", "student"):
        name, outputs = getattr(source, branch).head.class_outputs(rows)
        for key in (f"{branch}.head.{name}.conv.{kind}" for kind in ("weight", "bias")):
            weights[key] = weights[key][outputs]
    # The preset owns the layers. One that the start lacks, or has in another size, stays new.
    fitting = {key: value for key, value in weights.items() if key in own}
    fitting = {key: value for key, value in fitting.items() if value.shape == own[key].shape}
    network.load_state_dict(fitting, strict=False)


def _for_bands(kernel: Tensor, known: Sequence[str], bands: Sequence[str]) -> Tensor:
    if tuple(bands) == GREY:
        return kernel.sum(1, keepdim=True)
    if not set(bands) & set(known):
        cycled = [number % len(known) for number in range(len(bands))]
        return kernel[:, cycled] * len(known) / len(bands)
    # A new band starts silent, so that the network still computes what it did.
    planes = dict(zip(known, kernel.unbind(1), strict=True))
    return torch.stack([planes.get(band, torch.zeros_like(kernel[:, 0])) for band in bands], 1)
