"""The default teacher: a frozen DINOv2 (Oquab et al. 2023) with light heads that are trained."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.nn import functional

from rscount.errors import ModelError, reason
from rscount.model.architecture import Branch
from rscount.network.heads import Maps, PeakHead
from rscount.network.layers import ConvUnit, build_layers
from rscount.network.onkl import IMAGENET_MEAN, IMAGENET_SPREAD, BranchOutput

REPOSITORY = "facebook/dinov2-small"
HEAD_PREFIX = "dinov2_head."
"""Of the head's weights in a model file. DINOv2's own are never stored there."""
TOKEN = 8
"""The student's pixels along the side of a token: about half an object."""
STRIDE = 16
"""The sides of the pixels that a head takes are multiples of this."""

_HEAD_WIDTH = 64
"""Of each attention head, in every size of DINOv2."""
_DROPPED_FEATURES = 0.4
"""Without this a head learns a hundred labels by heart, and its scores mean little elsewhere."""
_PIXEL_LAYERS = ("conv16/2", "conv32/2")
"""Tokens are too coarse to place a small object, and see only three bands."""
_TOKEN_LAYERS = ("point64", "basic64")
_WIDE_LAYERS = ("conv64/2", "basic64")
"""To find the middle of a large roof."""
_TOP_DOWN = Branch((), neck=64, head=(32,), top_down=(("conv32",), ()))


class Dinov2(nn.Module):
    """From pixels to tokens. Its weights are frozen."""

    def __init__(self, file: Path, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self.model = _load(file).eval().requires_grad_(False).to(device, dtype)
        self.dtype = dtype
        depth = len(self.model.encoder.layer)
        # The last layer knows what a thing is, and one before it knows better where.
        self._read_after = {math.ceil(depth * 2 / 3), depth}
        self.channels: int = self.model.config.hidden_size * len(self._read_after)

    def forward(self, pixels: Tensor) -> Tensor:
        """B×C×H×W pixels from 0 to 255 as B×channels×H/8×W/8."""
        rows, cols = pixels.shape[2] // TOKEN, pixels.shape[3] // TOKEN
        patch = self.model.config.patch_size
        colours = _normalised(pixels[:, [band % pixels.shape[1] for band in range(3)]])
        enlarged = functional.interpolate(colours, (rows * patch, cols * patch), mode="bicubic")
        x, read = self.model.embeddings(enlarged.to(self.model.dtype)), []
        for number, layer in enumerate(self.model.encoder.layer, 1):
            x = layer(x)
            if number in self._read_after:
                read.append(self.model.layernorm(x[:, 1:]))  # The first token sums up the image.
        return torch.cat(read, 2).view(len(pixels), rows, cols, -1).permute(0, 3, 1, 2)


def _load(file: Path) -> Any:
    """The size is read from the weights, so that any DINOv2 with a plain MLP will do."""
    from transformers import Dinov2Config, Dinov2Model
    from transformers.utils import logging

    shows_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        weights = safetensors.torch.load_file(file)
        width, _, patch, _ = weights["embeddings.patch_embeddings.projection.weight"].shape
        patches = weights["embeddings.position_embeddings"].shape[1] - 1
        config = Dinov2Config(
            hidden_size=width,
            num_hidden_layers=sum(key.endswith("norm1.weight") for key in weights),
            num_attention_heads=max(1, width // _HEAD_WIDTH),
            patch_size=patch,
            image_size=patch * math.isqrt(patches),
        )
        model, facts = Dinov2Model.from_pretrained(
            None, config=config, state_dict=weights, output_loading_info=True
        )
        if facts["missing_keys"]:
            raise KeyError(min(facts["missing_keys"]))
    except (SafetensorError, OSError, KeyError, ValueError, RuntimeError) as error:
        raise ModelError(
            f"{file} is not DINOv2 in safetensors ({reason(error)}). Download model.safetensors "
            f"from huggingface.co/{REPOSITORY}, or leave out --pretrained-file."
        ) from error
    finally:
        if shows_bars:
            logging.enable_progress_bar()
    return model


def _normalised(pixels: Tensor) -> Tensor:
    bands = [band % 3 for band in range(pixels.shape[1])]
    mean, spread = (
        pixels.new_tensor(v)[bands, None, None] for v in (IMAGENET_MEAN, IMAGENET_SPREAD)
    )
    return (pixels - mean) / spread


class Dinov2Head(nn.Module):
    """From tokens and their pixels to the maps that a student gives."""

    def __init__(self, channels: int, bands: int, classes: int, has_sizes: bool) -> None:
        super().__init__()
        self.from_pixels, fine = build_layers(_PIXEL_LAYERS, bands)
        self.from_tokens, middle = build_layers(_TOKEN_LAYERS, channels)
        self.widening, coarse = build_layers(_WIDE_LAYERS, middle)
        self.head = PeakHead(_TOP_DOWN, [fine, middle, coarse], classes, has_sizes)

    @property
    def first(self) -> ConvUnit:
        unit = self.from_pixels[0]
        assert isinstance(unit, ConvUnit)
        return unit

    def forward(self, tokens: Tensor, pixels: Tensor) -> Maps:
        middle = self.from_tokens(functional.dropout2d(tokens, _DROPPED_FEATURES, self.training))
        maps: Maps = self.head(
            [self.from_pixels(_normalised(pixels)), middle, self.widening(middle)]
        )
        return maps


class Dinov2Teacher:
    """A `Teacher` whose maps are the mean of its heads'."""

    def __init__(self, dinov2: Dinov2, heads: Sequence[Dinov2Head]) -> None:
        self._dinov2, self._heads = dinov2, [head.eval() for head in heads]

    @torch.no_grad()
    def __call__(self, pixels: Tensor, shared: Tensor | None = None) -> BranchOutput:
        tokens = self._dinov2(pixels)
        is_half = tokens.dtype != torch.float32
        with torch.autocast(pixels.device.type, tokens.dtype if is_half else None, is_half):
            each = [head(tokens, pixels).as_float() for head in self._heads]
        scores = torch.stack([maps.logits.sigmoid() for maps in each]).mean(0)
        offsets = torch.stack([maps.offsets for maps in each]).mean(0)
        sizes = [maps.sizes for maps in each if maps.sizes is not None]
        mean = Maps(scores.logit(1e-6), offsets, torch.stack(sizes).mean(0) if sizes else None)
        return BranchOutput([tokens], mean)
