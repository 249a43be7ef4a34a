"""Starting from another model's weights: the one that `--from` names, or the shipped ones."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from rscount.imagery.bands import GREY
from rscount.model.file import Model
from rscount.network.dinov2 import Dinov2Head
from rscount.network.onkl import OnKLNet
from rscount.network.targets import target_maps
from rscount.network.weights import load_network, load_teacher_head
from rscount.support.class_names import class_key
from rscount.training.data.batches import Batch

_SIGMA = 4.0
"""Pixels by which a label may miss the place that the model gives its object."""


class Start:
    """A model's weights, fitted to other bands and classes."""

    def __init__(
        self, model: Model, bands: Sequence[str], classes: Sequence[str], samples: Sequence[Batch]
    ) -> None:
        """`samples` are crops of the new labels."""
        self._model, self._bands = model, bands
        known = [class_key(name) for name in model.card.classes]
        closest = [0] * len(classes)
        if len(known) > 1 and set(map(class_key, classes)) - set(known):
            closest = self._closest_classes(samples, len(classes))
        self._rows = [
            known.index(key) if key in known else row
            for key, row in zip(map(class_key, classes), closest, strict=True)
        ]

    @torch.no_grad()
    def lend_to(self, network: OnKLNet, rows: list[int] | None = None) -> None:
        source = load_network(self._model)
        weights = source.state_dict()
        self._fit_bands(weights, "shared.layers.0.conv.weight")
        del weights["shared.mean"], weights["shared.spread"]
        for branch in ("teacher", "student"):
            name, outputs = getattr(source, branch).head.class_outputs(rows or self._rows)
            _keep_outputs(weights, network, f"{branch}.head.{name}", outputs)
        _load_what_fits(network, weights)

    @torch.no_grad()
    def lend_to_head(self, head: Dinov2Head) -> None:
        """The same for the head of a DINOv2 teacher, if the model had one."""
        weights = load_teacher_head(self._model)
        first, last = "from_pixels.0.conv.weight", "head.out.conv.bias"
        if first not in weights or last not in weights:
            return
        self._fit_bands(weights, first)
        others = range(len(self._model.card.classes), len(weights[last]))
        _keep_outputs(weights, head, "head.out", [*self._rows, *others])
        _load_what_fits(head, weights)

    def _fit_bands(self, weights: dict[str, Tensor], kernel: str) -> None:
        weights[kernel] = _for_bands(weights[kernel], self._model.card.bands, self._bands)

    @torch.no_grad()
    def _closest_classes(self, samples: Sequence[Batch], classes: int) -> list[int]:
        """For each new class, the model's own whose scores are most like its labels."""
        card = self._model.card
        network = OnKLNet(card.architecture, len(self._bands), len(card.classes))
        self.lend_to(network, list(range(len(card.classes))))
        net = network.inference_net().eval()
        scores = torch.cat([net(batch.pixels)["scores"] for batch in samples])
        points = [own for batch in samples for own in batch.targets.points]
        wanted = target_maps(points, (len(points), classes, *scores.shape[2:]), _SIGMA).scores
        known = torch.cat([batch.targets.known for batch in samples])[:, None]
        ours, theirs = (
            functional.normalize((maps * known).transpose(0, 1).flatten(1))
            for maps in (torch.from_numpy(wanted), scores)
        )
        return (ours @ theirs.T).argmax(1).tolist()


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
