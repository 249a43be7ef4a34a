"""`predict --picture`: the points over the imagery, as one image."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw, ImageFont

from rscount import limits
from rscount.counting.results import files_of
from rscount.imagery.pixels import Floats, Rect, as_rgb
from rscount.imagery.view import View
from rscount.support.palette import class_colour
from rscount.support.wording import counted
from rscount.vector.point_table import PointTable, pixels_of

Marks = Iterable[tuple[Floats, NDArray[np.uint16]]]
"""Batches of places in a picture, each with the classes of its points."""

_BACKGROUND = "#1d2327"
_PANELS = 16
"""Scenes side by side: more would be too small to judge."""
_GAP = 6
"""Pixels between panels, and around text."""
_LEAST_FILLED = 0.2
"""Scenes that fill less of their common frame would be specks on a map."""
_MOST_FILLED = 1.5
"""Scenes that add up to more than this of the ground they cover would hide one another."""
_PIXELS_A_DOT = 50
"""With less room than this for each point, dots would hide the imagery."""
_CROWD_CELL = 48
"""Pixels a side of the cells in which crowding is measured: room for several dots."""
_DOT_SHARE = 0.22
"""A dot's radius as a share of the spacing of the points, which leaves their objects in sight."""
_RADII = (1.3, 4.5)
"""In pixels: from the smallest dot that shows its colour to one that is plain at a glance."""
_FINER = 2
"""Dots are drawn this much larger and then shrunk, since Pillow does not smooth their edges."""
_TEXT_SIZE = 15
"""Pixels: still legible where a notebook shrinks the picture."""
_LINE = _TEXT_SIZE + _GAP


def draw_picture(table: PointTable, views: Sequence[View], size: int) -> Image.Image:
    """The scenes as one map where they make one, and otherwise side by side.

    Args:
        table: The points.
        views: The scenes, as they were counted.
        size: The most pixels a side. Imagery is never enlarged.
    """
    if len(views) == 1:
        picture = _scene_with_points(CountedScenes(table, views), 0, size)
    elif (corners := _corners_on_one_map(views)) is not None:
        picture = _map_with_points(table, views, corners, size)
    else:
        picture = _panels(CountedScenes(table, views), size)
    if len(table.classes) > 1:
        _add_legend(picture, table.class_counts())
    return picture.convert("RGB")


def shrunk_scene(view: View, size: int) -> Image.Image:
    """A whole scene in at most `size` pixels a side, and transparent where it has no ground."""
    scene = view.scene
    scale = min(1, size / max(scene.width, scene.height))
    view = with_scale(view, max(scale, 1 / limits.REDUCTION))
    [(pixels, valid)] = view.read_windows([view.extent])
    image = Image.fromarray(as_rgb(pixels))
    image.putalpha(255 if valid is None else Image.fromarray(valid))
    image.thumbnail((size, size))
    return image


def with_scale(view: View, scale: float) -> View:
    """The same bands of the same scene, resized otherwise."""
    return View(view.scene, view.input_spec, view.bands, scale)


def square_around(centre: Floats, side: int, extent: Rect) -> Rect:
    """A window on `centre`, moved as little as it must be to lie within `extent`."""
    spare = np.maximum(np.subtract(extent[2:], side), 0)
    left, top = (centre - side / 2).clip(0, spare).astype(int).tolist()
    return Rect(left, top, left + side, top + side).clipped(extent)


class CountedScenes:
    """The scenes of a count with their points. Chips that were joined are one scene."""

    def __init__(self, table: PointTable, views: Sequence[View]) -> None:
        self.table, self.views = table, views
        numbers = {view: number for number, view in enumerate(views)}
        self._view_of_file = np.array([numbers[view] for _, view in files_of(views)])
        self.counts = np.zeros(len(views), np.int64)
        for records in table.chunks():
            self.counts += np.bincount(self._view_of_file[records["scene"]], minlength=len(views))

    def fullest(self, most: int) -> list[int]:
        """The numbers of the scenes with the most points."""
        return list(np.argsort(-self.counts, kind="stable")[:most].tolist())

    def name(self, number: int) -> str:
        first, *others = np.flatnonzero(self._view_of_file == number).tolist()
        return self.table.scenes[first] + (f" and {len(others):,} more" if others else "")

    def marks(self, number: int, size: tuple[int, int]) -> Marks:
        """The points of one scene, in a picture of it that has this size."""
        view = self.views[number]
        for records in self.table.chunks():
            own = records[self._view_of_file[records["scene"]] == number]
            if len(view.scene.chips) > 1:  # A point's column and row are in its own chip.
                pixels = view.scene.georeference.to_pixels(own["xy"], self.table.crs)
            else:
                pixels = pixels_of(own)
            yield view.from_scene(pixels) * size / view.extent[2:], own["class"]


def draw_points(marks: Marks, count: int, size: tuple[int, int]) -> Image.Image:
    """A transparent layer: a dot for each of `count` points, or shading where they are many."""
    if count * _PIXELS_A_DOT > math.prod(size):
        return _shading(marks, size)
    layer = Image.new("RGBA", (size[0] * _FINER, size[1] * _FINER))
    if count:
        places, classes = map(np.concatenate, zip(*marks, strict=True))
        radius, pen = _dot_radius(places) * _FINER, ImageDraw.Draw(layer)
        for place, number in zip((places * _FINER - 0.5).tolist(), classes.tolist(), strict=True):
            pen.circle(place, radius, class_colour(number), "black", round(radius / 4))
    return layer.reduce(_FINER)


def _dot_radius(places: Floats) -> float:
    """To suit the crowding around a typical point."""
    _, in_cell = np.unique(places // _CROWD_CELL, axis=0, return_counts=True)
    spacing = _CROWD_CELL / math.sqrt(np.average(in_cell, weights=in_cell))
    return float(np.clip(spacing * _DOT_SHARE, *_RADII))


def _shading(marks: Marks, size: tuple[int, int]) -> Image.Image:
    """Each pixel in the colour of one of its points, and the more opaque the more it holds."""
    width, height = size
    counts, layer = np.zeros((height, width), np.uint32), np.zeros((height, width, 4), np.uint8)
    colours = np.array([ImageColor.getrgb(class_colour(n)) for n in range(limits.CLASSES)])
    for places, classes in marks:
        cols, rows = places.astype(int).clip(0, (width - 1, height - 1)).T
        np.add.at(counts, (rows, cols), np.uint32(1))
        layer[rows, cols, :3] = colours[classes]
    fullest = np.percentile(counts[counts > 0], 99)
    layer[..., 3] = 255 * np.sqrt(np.minimum(counts / fullest, 1))
    return Image.fromarray(layer)


def _scene_with_points(scenes: CountedScenes, number: int, size: int) -> Image.Image:
    imagery = shrunk_scene(scenes.views[number], size)
    picture = Image.new("RGBA", imagery.size, _BACKGROUND)
    picture.alpha_composite(imagery)
    marks = scenes.marks(number, picture.size)
    picture.alpha_composite(draw_points(marks, scenes.counts[number], picture.size))
    return picture


def _corners_on_one_map(views: Sequence[View]) -> Floats | None:
    """Each scene's corners, clockwise from the top left, in the first one's pixels as they were
    counted. None if the scenes make no map worth looking at.
    """
    first = views[0].scene.georeference
    if any(view.scene.georeference.kind == "none" for view in views):
        return None
    corners = np.empty((len(views), 4, 2))
    for index, view in enumerate(views):
        raster, (width, height) = view.scene.georeference, view.extent[2:]
        own = view.to_scene(np.array([[0, 0], [width, 0], [width, height], [0, height]], float))
        corners[index] = views[0].from_scene(first.to_pixels(raster.to_map(own), raster.crs))
    if not np.isfinite(corners).all():
        return None
    frames = shapely.make_valid(shapely.polygons(corners))
    covered = shapely.union_all(frames)
    is_scattered = covered.area < _LEAST_FILLED * covered.envelope.area
    is_stacked = shapely.area(frames).sum() > _MOST_FILLED * covered.area
    return None if is_scattered or is_stacked else corners


def _map_with_points(
    table: PointTable, views: Sequence[View], corners: Floats, size: int
) -> Image.Image:
    first = views[0]
    origin, span = corners.min((0, 1)), np.ptp(corners, axis=(0, 1))
    scale = min(size / span.max(), 1 / first.scale.min())
    width, height = np.round(span * scale).astype(int).clip(1).tolist()
    picture = Image.new("RGBA", (width, height), _BACKGROUND)
    # Last to first, since ground that scenes share was counted in the first.
    for view, own in reversed(list(zip(views, (corners - origin) * scale, strict=True))):
        _lay_on(picture, view, own)

    def marks() -> Marks:
        for records in table.chunks():
            pixels = first.scene.georeference.to_pixels(records["xy"], table.crs)
            yield (first.from_scene(pixels) - origin) * scale, records["class"]

    picture.alpha_composite(draw_points(marks(), table.count, picture.size))
    return picture


def _lay_on(picture: Image.Image, view: View, corners: Floats) -> None:
    """Draw a scene so that its corners lie at these places of the picture."""
    top_left, top_right, _, bottom_left = corners
    sides = np.column_stack([top_right - top_left, bottom_left - top_left])
    scene = shrunk_scene(view, math.ceil(np.hypot(*sides).max()))
    frame = Rect.around(np.concatenate([corners.min(0), corners.max(0)]))
    frame = frame.clipped(Rect(0, 0, *picture.size))
    to_scene = np.diag(scene.size) @ np.linalg.inv(sides)
    affine = np.column_stack([to_scene, to_scene @ (frame[:2] - top_left)]).ravel().tolist()
    laid = scene.transform((frame.width, frame.height), Image.Transform.AFFINE, affine)
    picture.alpha_composite(laid, frame[:2])


def _panels(scenes: CountedScenes, size: int) -> Image.Image:
    """The scenes with the most points, in the order in which they were counted."""
    shown = sorted(scenes.fullest(_PANELS))
    across = math.ceil(math.sqrt(len(shown)))
    side = max(1, size // across - _LINE - _GAP)
    panels = [_scene_with_points(scenes, index, side) for index in shown]
    cell = np.max([panel.size for panel in panels], axis=0) + np.array([_GAP, _LINE + _GAP])
    grid = across, math.ceil(len(shown) / across)
    picture = Image.new("RGBA", tuple((cell * grid - _GAP).tolist()), _BACKGROUND)
    for number, (index, panel) in enumerate(zip(shown, panels, strict=True)):
        titled = Image.new("RGBA", (panel.width, panel.height + _LINE), _BACKGROUND)
        titled.paste(panel, (0, _LINE))
        _write(titled, 0, f"{scenes.counts[index]:,} in {scenes.name(index)}", "white")
        picture.paste(titled, tuple((cell * (number % across, number // across)).tolist()))
    if len(shown) < len(scenes.views):
        note = f"The {len(shown)} fullest of {len(scenes.views):,} scenes"
        _write(picture, picture.height - _LINE, note, "white", is_right=True)
    return picture


def _add_legend(picture: Image.Image, counts: dict[str, int]) -> None:
    """The classes that were found, each in its colour, at the bottom left."""
    top = picture.height
    for number, (name, count) in reversed(list(enumerate(counts.items()))):
        if count:
            top -= _LINE
            _write(picture, top, counted(count, name), class_colour(number))


def _write(picture: Image.Image, top: int, text: str, colour: str, is_right: bool = False) -> None:
    """A line on a dark ground, at the left or the right edge."""
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(_TEXT_SIZE)
    text = " ".join(text.split())
    width = pen.textlength(text, font) + _GAP
    left = picture.width - width if is_right else 0
    pen.rectangle((left, top, left + width, top + _LINE), _BACKGROUND)
    pen.text((left + _GAP / 2, top + 1), text, colour, font)
