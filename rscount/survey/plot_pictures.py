"""Pictures of a review's plots, taken while its imagery is at hand."""

import io
from collections import defaultdict
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np
import shapely
from PIL import Image

from rscount import limits
from rscount.imagery.files import gdal_settings
from rscount.imagery.ground import Ground
from rscount.imagery.pixels import Floats, Pixels, Rect, as_rgb
from rscount.imagery.scene import Scene
from rscount.imagery.view import View
from rscount.support.machine import available_cores
from rscount.survey.review_file.attachments import PlotPicture
from rscount.survey.review_file.design import Design

_MOST_PICTURES = 1000
"""A page with more is too heavy to hand over."""
WIDENING = 1.3
"""A picture is this much wider than its plot, to show the whole of an object on the edge."""
_LARGEST = 384
"""Pixels a side, which is about how large a report shows it."""
_QUALITY = 88
"""Of the JPEG, which is only looked at."""


class _Canvas(NamedTuple):
    plot: int
    corner: Floats
    """The top left, in the review's coordinates."""
    step: Floats
    """Map units from one of its pixels to the next, across and down."""
    image: Image.Image


def take_pictures(
    design: Design, ground: Ground, images: Sequence[Scene], taken: Container[int]
) -> list[PlotPicture]:
    """Of each plot that has none yet.

    Args:
        design: The draw.
        ground: The surveyed ground.
        images: The scene of each of the design's images, if it has any.
        taken: The numbers of the plots that have a picture.
    """
    side = min(design.side, _longest_side(design, ground)) * WIDENING
    scale = float(np.clip(_LARGEST / side, 1 / limits.REDUCTION, 1))
    pixels = min(int(np.ceil(side * scale)), _LARGEST)
    step = ground.units_a_pixel * (1, -1) * max(side / pixels, 1)
    scenes = images or [part.view.scene for part in ground.parts]
    frames = [] if images else [_frame(scene, ground) for scene in scenes]
    tree, canvases, by_scene = shapely.STRtree(frames), [], defaultdict(list)
    for number, draw in enumerate(design.draws[:_MOST_PICTURES], 1):
        if number in taken:
            continue
        middle = np.reshape(draw.bounds, (2, 2)).mean(0)
        blank = Image.new("RGB", (pixels, pixels))
        canvases.append(_Canvas(number, middle - step * pixels / 2, step, blank))
        under = tree.query(shapely.box(*_bounds(canvases[-1]))).tolist()
        for scene in under if draw.image is None else [draw.image]:
            by_scene[scene].append(canvases[-1])

    with gdal_settings(available_cores()):
        for index in sorted(by_scene, reverse=True):  # Shared ground is the first scene's.
            origin = (design.images[index].left, design.images[index].top) if images else (0, 0)
            _paint(by_scene[index], View.to_look_at(scenes[index], scale), ground.crs, origin)
    return [PlotPicture(own.plot, _bounds(own), _jpeg(own.image)) for own in canvases]


def _longest_side(design: Design, ground: Ground) -> float:
    """In scene pixels. A plot may have been asked for that is larger than all the ground."""
    bounds = np.array([draw.bounds for draw in design.draws])
    return float(((bounds[:, 2:] - bounds[:, :2]) / ground.units_a_pixel).max())


def _frame(scene: Scene, ground: Ground) -> shapely.Geometry:
    whole = shapely.box(0, 0, scene.width, scene.height)
    return scene.georeference.shape_to_map(whole, ground.crs, ground.raster.centre_x(ground.crs))


def _bounds(canvas: _Canvas) -> tuple[float, float, float, float]:
    left, top = canvas.corner.tolist()
    right, bottom = (canvas.corner + canvas.step * canvas.image.size).tolist()
    return left, bottom, right, top


def _paint(
    canvases: Sequence[_Canvas], view: View, crs: str | None, origin: tuple[int, int]
) -> None:
    """`origin` is where the scene's own coordinates start in the review's."""
    raster, jobs = view.scene.georeference, []
    for canvas in canvases:
        # Over one plot, any change of coordinates is as good as affine.
        half = canvas.image.width / 2
        probes = canvas.corner + canvas.step * (half + np.array([[0, 0], [1, 0], [0, 1]]))
        middle, right, below = view.from_scene(raster.to_pixels(probes - origin, crs))
        axes = np.column_stack([right - middle, below - middle])
        reach = np.abs(axes).sum(1) * half + 1
        window = Rect.around(np.concatenate([middle - reach, middle + reach])).clipped(view.extent)
        if window.width > 0 and window.height > 0:
            start = middle - axes.sum(1) * half - window[:2]
            jobs.append((window, np.column_stack([axes, start]), canvas.image))
    jobs.sort(key=lambda job: job[0].top)  # Some formats can only be decoded from the top down.
    windows = view.read_windows([window for window, _, _ in jobs])
    for pixels, (_, affine, image) in zip(windows, jobs, strict=True):
        _paste(pixels, affine, image)


def _paste(pixels: Pixels, affine: Floats, image: Image.Image) -> None:
    source = Image.fromarray(as_rgb(pixels.data))
    source.putalpha(255 if pixels.valid is None else Image.fromarray(pixels.valid))
    moved = source.transform(image.size, Image.Transform.AFFINE, affine.ravel().tolist())
    image.paste(moved, mask=moved)


def _jpeg(image: Image.Image) -> bytes:
    encoded = io.BytesIO()
    image.save(encoded, "jpeg", quality=_QUALITY)
    return encoded.getvalue()
