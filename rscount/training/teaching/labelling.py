"""A teacher's points on cached ground, through the decoder and merger of `predict`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely
import torch
from torch import Tensor

from rscount.counting.decoding import Detections, decode
from rscount.counting.tiler import Block
from rscount.imagery.pixels import Mask, Rect
from rscount.model.card import Card
from rscount.network.dinov2 import STRIDE, TOKEN
from rscount.network.targets import POINT, Points
from rscount.network.teacher import Teacher
from rscount.network.tokens import CHANNELS, TokenSummary
from rscount.scoring.metrics import FLOOR, ImageResult
from rscount.training.data.cache import CachedRegion
from rscount.training.validation import unscored

_PATCH = 288
"""The most pixels a side that a pass answers for. Attention makes a larger one slow."""
_MARGIN = STRIDE
_DOUBT = 0.5
"""A point within this share of the threshold either way is taught as partly an object."""
_SPARED = 5
"""One in this many of the teacher's regions sets the threshold, and is not trained on."""


class Look(NamedTuple):
    result: ImageResult
    """The teacher's passes over a region, beside the labels that it has."""
    tokens: list[tuple[Rect, Tensor]]
    """Each pass's own tokens, as rows × columns × channels, with where they lie among all."""


def look_at(teacher: Teacher, cached: CachedRegion, card: Card, device: torch.device) -> Look:
    result, extent, tokens = unscored(cached), cached.extent, []
    floors = np.full(len(card.classes), FLOOR, np.float32)
    # With a rim, the teacher was shown black past an image's edge.
    visible = extent.grown(_MARGIN if card.rim else 0)
    for number, own in enumerate(_even_parts(extent)):
        if cached.region is not None and not cached.region.intersects(shapely.box(*own)):
            continue
        window = Rect.around(own.grown(_MARGIN).clipped(visible), STRIDE)
        crop = cached.cut(window)[..., : cached.bands]
        pixels = torch.from_numpy(crop).to(device).permute(2, 0, 1)[None].float()
        [features], (logits, offsets, sizes) = teacher(pixels)
        cells, seen = _in_tokens(own), _in_tokens(window)
        tokens.append((cells, features[0].permute(1, 2, 0)[cells.within(seen)]))
        maps = {"scores": logits.sigmoid(), "offsets": offsets, "sizes": sizes}
        arrays = {name: each[0].cpu().numpy() for name, each in maps.items() if each is not None}
        found = decode(arrays, Block(number, own, window), extent, card, floors)
        result.passes.append((number, _on_ground(found, cached, np.asarray(crop.any(2)), window)))
    return Look(result, tokens)


def _in_tokens(rect: Rect) -> Rect:
    return Rect.around(np.divide(rect, TOKEN))


def as_tokens(look: Look, extent: Rect, summary: TokenSummary) -> Tensor:
    """The region's tokens as the student is taught them."""
    whole = _in_tokens(extent)
    tokens = torch.zeros(whole.height, whole.width, CHANNELS, dtype=torch.int8)
    for cells, own in look.tokens:
        tokens[cells.within(whole)] = summary(own)
    return tokens


def _even_parts(extent: Rect) -> list[Rect]:
    sides = (side / math.ceil(side / _PATCH) for side in (extent.width, extent.height))
    return extent.split(*(math.ceil(side / STRIDE) * STRIDE for side in sides))


def _on_ground(
    found: Detections, cached: CachedRegion, has_ground: Mask, window: Rect
) -> Detections:
    last = window.width - 1, window.height - 1
    cols, rows = (found["xy"] - window[:2]).clip(0, last).astype(int).T
    kept = has_ground[rows, cols]
    if cached.region is not None:
        kept &= shapely.intersects_xy(cached.region, found["xy"])
    return np.asarray(found[kept])


def as_labels(result: ImageResult, thresholds: Sequence[float]) -> Points:
    """The teacher's points, each weighed by how clearly it passes its class's threshold.

    So the student's scores are as high as on real labels, and a weight of a half is the threshold.
    """
    found = result.found([threshold * (1 - _DOUBT) for threshold in thresholds])
    found = found[np.argsort(found["xy"][:, 1], kind="stable")]
    points = np.zeros(len(found), POINT)
    for name in ("xy", "class", "size", "elongation"):
        points[name] = np.nan_to_num(found[name])
    excess = found["score"] / np.take(thresholds, found["class"]) - 1
    points["weight"] = (0.5 + excess / (2 * _DOUBT)).clip(0, 1)
    return points


def sure_points(cached: CachedRegion) -> CachedRegion:
    """A taught region with only the points that the teacher would count."""
    return replace(cached, points=cached.points[cached.points["weight"] > 0.5])


def spare_some(taught: Sequence[CachedRegion]) -> tuple[list[CachedRegion], list[CachedRegion]]:
    """The teacher's regions to train on, and a share of both busy and empty ones to leave unseen.

    A student scores higher on ground that it has learnt. A threshold set there counts too few.
    """
    ranked = sorted(taught, key=lambda cached: cached.points["weight"].sum())
    spared = ranked[_SPARED // 2 :: _SPARED]
    files = {cached.file for cached in spared}
    return [cached for cached in taught if cached.file not in files], spared
