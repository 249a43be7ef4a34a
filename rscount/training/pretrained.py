"""Finding a teacher's pretrained weights, and loading the paper's by key from safetensors."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from rscount.errors import ModelError, reason
from rscount.model.presets import PRESETS
from rscount.network import dinov2
from rscount.network.layers import ConvUnit, Residual
from rscount.network.onkl import OnKLNet
from rscount.training.recipe import Recipe

log = logging.getLogger(__name__)

_FILE = "model.safetensors"


def find_weights(recipe: Recipe) -> Path | None:
    """The file that the recipe names, else the hub's; None for a recipe without pretraining."""
    repository = recipe.network.repository
    if not recipe.pretrained or repository is None:
        return None
    if recipe.pretrained_file is not None:
        if not os.path.isfile(recipe.pretrained_file):
            raise _unavailable(repository, f"{recipe.pretrained_file} does not exist")
        return Path(recipe.pretrained_file)
    try:
        return _from_the_hub(repository)
    except _HubError as error:
        raise _unavailable(repository, str(error)) from error


def find_dinov2(recipe: Recipe) -> Path | None:
    """The file that the recipe names, else the hub's; None, with a line, if that cannot be had."""
    if recipe.pretrained_file is not None:
        return Path(recipe.pretrained_file)
    try:
        return _from_the_hub(dinov2.REPOSITORY, ", the teacher (88 MB, once),")
    except _HubError as error:
        log.warning(
            "Cannot get %s (%s), so training goes on with --teacher shared, which learns less "
            "from few labels. --pretrained-file names a copy of its %s.",
            dinov2.REPOSITORY,
            error,
            _FILE,
        )
        return None


class _HubError(Exception):
    """Why a file could not be downloaded."""


def _from_the_hub(repository: str, described: str = "") -> Path:
    """Nothing is asked of the network once the file is in the hub client's cache."""
    from huggingface_hub import (
        constants,
        get_hf_file_metadata,
        hf_hub_download,
        hf_hub_url,
        try_to_load_from_cache,
    )

    if isinstance(cached := try_to_load_from_cache(repository, _FILE), str):
        return Path(cached)
    if not constants.HF_HUB_OFFLINE:
        log.info("Downloading %s%s from huggingface.co.", repository, described)
    was_disabled, constants.HF_HUB_DISABLE_TELEMETRY = constants.HF_HUB_DISABLE_TELEMETRY, True
    try:
        # A download would keep trying for half a minute on a machine with no network.
        get_hf_file_metadata(hf_hub_url(repository, _FILE), token=False)
        return Path(hf_hub_download(repository, _FILE, token=False))
    except Exception as error:  # The client passes on its HTTP library's own types.
        why = "the hub client is set to be offline" if constants.HF_HUB_OFFLINE else reason(error)
        raise _HubError(why) from error
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = was_disabled


def _unavailable(repository: str, why: str) -> ModelError:
    return ModelError(
        f"Cannot get the pretrained weights ({why}). Let rscount reach "
        f"huggingface.co/{repository}, or download its {_FILE} and name it with "
        "--pretrained-file, or pass --no-pretrained."
    )


@torch.no_grad()
def load_weights(network: OnKLNet, file: Path, backbone: str, pixels: Tensor) -> None:
    """`pixels` is a sample of the imagery, for weights that come without batch norm."""
    layers = [
        *network.shared.layers,
        *(m for group in network.teacher.groups for m in group.children()),
    ]
    try:
        stored = safetensors.torch.load_file(file)
        keys = (
            _resnet_keys(network) if backbone.startswith("resnet") else _vgg_keys(layers, backbone)
        )
        biases = {unit: _load_unit(unit, stored, conv, norm) for unit, conv, norm in keys}
    except (SafetensorError, OSError, KeyError, RuntimeError) as error:
        why = f"{file} is not {backbone} in safetensors: {reason(error)}"
        raise _unavailable(str(PRESETS["paper"].backbones[backbone].repository), why) from error
    if backbone == "vgg16":
        _fit_norms(layers, biases, (pixels - network.shared.mean) / network.shared.spread)


def _vgg_keys(layers: list[nn.Module], backbone: str) -> Iterator[tuple[ConvUnit, str, str | None]]:
    index, has_norm = 0, backbone == "vgg16_bn"
    for layer in layers:
        if isinstance(layer, ConvUnit):
            yield layer, f"features.{index}", f"features.{index + 1}" if has_norm else None
            index += 1 + has_norm
        index += 1


def _resnet_keys(network: OnKLNet) -> Iterator[tuple[ConvUnit, str, str | None]]:
    yield network.shared.first, "conv1", "bn1"
    for stage, group in enumerate(network.teacher.groups, 1):
        for number, block in enumerate(group.children()):
            assert isinstance(block, Residual)
            prefix = f"layer{stage}.{number}"
            for position, unit in enumerate(block.body, 1):
                assert isinstance(unit, ConvUnit)
                yield unit, f"{prefix}.conv{position}", f"{prefix}.bn{position}"
            if block.shortcut is not None:
                yield block.shortcut, f"{prefix}.downsample.0", f"{prefix}.downsample.1"


def _load_unit(unit: ConvUnit, stored: dict[str, Tensor], conv: str, norm: str | None) -> Tensor:
    """Load a unit, and give the convolution's bias, which a unit with batch norm does not hold."""
    weight, bands = stored[f"{conv}.weight"].float(), unit.conv.in_channels
    if weight.shape[1] == 3 != bands:  # Further bands start as the mean of the three.
        mean = weight.mean(1, keepdim=True)
        weight = mean if bands == 1 else torch.cat([weight, mean.expand(-1, bands, -1, -1)], 1)
        weight = weight[:, :bands] * 3 / bands
    if weight.shape != unit.conv.weight.shape:
        raise RuntimeError(f"{conv} has the shape {tuple(weight.shape)}")
    unit.conv.weight.copy_(weight)
    bias = stored.get(f"{conv}.bias", torch.zeros(len(weight))).float()
    if norm is not None:
        assert unit.norm is not None
        for name in ("weight", "bias", "running_mean", "running_var"):
            value = stored[f"{norm}.{name}"]
            getattr(unit.norm, name).copy_(value - bias if name == "running_mean" else value)
    return bias


def _fit_norms(layers: list[nn.Module], biases: dict[ConvUnit, Tensor], x: Tensor) -> None:
    """Set each batch norm so that a layer computes plain VGG's features, up to one factor."""
    factor = 1.0
    for layer in layers:
        if isinstance(layer, ConvUnit) and layer.norm is not None:
            variance, mean = torch.var_mean(layer.conv(x), (0, 2, 3))
            spread = float(variance.mean().sqrt()) + 1e-6
            layer.norm.weight.copy_((variance + layer.norm.eps).sqrt() / spread)
            layer.norm.bias.copy_((mean + biases[layer] / factor) / spread)
            layer.norm.load_state_dict(
                {"running_mean": mean, "running_var": variance}, strict=False
            )
            factor *= spread
        x = layer.eval()(x)
