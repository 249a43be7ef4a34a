"""The imagery of a review as pictures: each plot with its surroundings, and a small map."""

import copy
import io
import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from PIL import Image
from shapely.geometry.base import BaseGeometry

from rscount import limits
from rscount.errors import SceneError
from rscount.imagery.files import gdal_settings
from rscount.imagery.georeference import Shapes, wrapped
from rscount.imagery.pixels import FILTER, Floats, Rect, as_rgb
from rscount.imagery.scene import Scene
from rscount.imagery.view import View
from rscount.survey.review_file.design import Design, SheetImage
from rscount.survey.review_file.reading import ReviewFile
from rscount.survey.review_file.sheet import find_images

_SURROUNDINGS = 160
"""Pixels shown beyond a plot: enough to see the whole of an object on its edge."""
_LARGEST_SIDE = 8192
"""Pixels. Browsers do not draw much larger pictures."""
_BACKGROUND = "#111518"
"""That of the page, so that nodata shows as nothing."""
_QUALITY = 93
"""With no chroma subsampling, JPEG then shows no blocks even when it is enlarged."""
MAP_SIZE = (580, 340)
"""Twice its size on the page, for fine screens."""
_MAP_PIXELS = 150e6
"""The most to read for the map's picture: about two seconds. Past it, the map has only outlines."""
_PIXELS_A_FILE = 250e3
"""Opening a file takes about as long as reading this many."""
_GAP = 1.12
"""The step between plain images on the map, in their sides."""

_reading_lock = threading.Lock()
"""An open raster serves one thread at a time."""


@dataclass(frozen=True)
class PlacedScene:
    """A scene, and the way between its upright pixels and the review's coordinates."""

    view: View
    crs: str | None
    image: SheetImage | None = None

    def to_pixels(self, xy: Floats) -> Floats:
        if self.image:
            return self.image.to_pixels(xy)
        raster = self.view.scene.georeference
        return self.view.from_scene(raster.to_pixels(xy, self.crs))

    def to_review(self, pixels: Floats, near_x: float) -> Floats:
        """`near_x` says which side of the antimeridian the review gives that ground on."""
        if self.image:
            return np.asarray(pixels * (1, -1) + (self.image.left, self.image.top))
        raster, wanted = self.view.scene.georeference, self.view.to_scene(pixels)
        xy = raster.to_map(wanted, self.crs)
        if raster.kind in ("gcps", "rpcs"):  # Their two directions are fitted separately.
            xy = raster.to_map(2 * wanted - raster.to_pixels(xy, self.crs), self.crs)
        return wrapped(xy, near_x, self.crs)

    def outline(self, near_x: float) -> BaseGeometry:
        if self.image:
            return shapely.box(*self.image.bounds)
        frame = shapely.box(*self.view.extent).segmentize(max(self.view.extent) / 16)
        return shapely.transform(frame, lambda pixels: self.to_review(pixels, near_x))


@dataclass(frozen=True)
class PlotFrame:
    """Where a plot is shown: in the pixels of the first scene that it lies on."""

    scene: PlacedScene
    shape: BaseGeometry
    """In the review's coordinates."""

    @cached_property
    def outline(self) -> BaseGeometry:
        return shapely.transform(self.shape, self.scene.to_pixels)

    @cached_property
    def window(self) -> Rect:
        window = Rect.around(np.array(self.outline.bounds)).grown(_SURROUNDINGS)
        if max(window.width, window.height) > _LARGEST_SIDE:
            raise SceneError(
                f"This plot is over {_LARGEST_SIDE:,} px a side, which a browser cannot show. "
                "Check it in QGIS, or draw a review with a smaller --plot-size."
            )
        return window

    def to_review(self, pixels: Floats) -> Floats:
        return self.scene.to_review(pixels, self.shape.bounds[0])


class ReviewImagery:
    def __init__(self, scenes: Sequence[Scene], review: ReviewFile) -> None:
        self._path, self._pixel = review.path, review.pixel
        self._near_x = review.design.draws[0].bounds[0]
        self._is_sheet = bool(review.design.images)
        self._scenes = self._place(scenes, review)
        self._tree = shapely.STRtree([scene.outline(self._near_x) for scene in self._scenes])
        self._first_under(drawn_boxes(review.design)[0])  # Refuses other imagery at the start.

    def _place(self, scenes: Sequence[Scene], review: ReviewFile) -> list[PlacedScene]:
        images = review.design.images
        if not images:
            has_crs = all(scene.georeference.crs for scene in scenes)
            are_stacked = len(scenes) > 1 and scenes[0].georeference.kind == "none"
            if has_crs != bool(review.crs) or are_stacked:
                raise self._of_other_imagery()
            return [PlacedScene(View.to_look_at(scene), review.crs) for scene in scenes]
        numbers = find_images(images, scenes)
        if -1 in numbers:
            raise self._of_other_imagery()
        pairs = zip(numbers, images, strict=True)
        return [PlacedScene(View.to_look_at(scenes[number]), None, own) for number, own in pairs]

    def _of_other_imagery(self) -> SceneError:
        return SceneError(
            f"{self._path} has plots that are not on this imagery. Name the scene that it was "
            "drawn from, or start another review with -o."
        )

    def frame(self, shape: BaseGeometry) -> PlotFrame:
        return PlotFrame(self._scenes[self._first_under(shape)], shape)

    def _first_under(self, shape: BaseGeometry) -> int:
        under = self._tree.query(shape.representative_point(), "intersects")
        if not len(under):
            under = self._tree.query(shape, "intersects")
        if not len(under):
            raise self._of_other_imagery()
        return int(under.min())

    def plot_picture(self, frame: PlotFrame) -> bytes:
        """The JPEG of `frame.window`. Where scenes overlap it shows the first, as a count does."""
        window = frame.window
        canvas = Image.new("RGB", (window.width, window.height), _BACKGROUND)
        with _reading_lock, gdal_settings():
            for scene in reversed(self._scenes_around(frame)):
                if scene is frame.scene:
                    part = window.clipped(scene.view.extent)
                    picture = _read(scene.view, part)
                    canvas.paste(picture, (part.left - window.left, part.top - window.top), picture)
                else:
                    self._paste_neighbour(canvas, frame, scene)
        return _jpeg(canvas)

    def _scenes_around(self, frame: PlotFrame) -> list[PlacedScene]:
        if self._is_sheet:
            return [frame.scene]
        around = shapely.transform(shapely.box(*frame.window), frame.to_review)
        return [self._scenes[index] for index in np.sort(self._tree.query(around, "intersects"))]

    def _paste_neighbour(self, canvas: Image.Image, frame: PlotFrame, scene: PlacedScene) -> None:
        window = frame.window
        corners = scene.to_pixels(frame.to_review(shapely.get_coordinates(shapely.box(*window))))
        part = Rect.around(np.concatenate([corners.min(0), corners.max(0)]))
        part = part.clipped(scene.view.extent)
        if part.width and part.height:
            on_canvas = frame.scene.to_pixels(scene.to_review(_corners(part), self._near_x))
            _paste(canvas, _read(scene.view, part), on_canvas - window[:2])

    @cached_property
    def _map_corners(self) -> Floats:
        """For each scene, its `_corners` on the map."""
        corners = np.array([_corners(scene.view.extent) for scene in self._scenes])
        if self._is_sheet:
            step = corners.max((0, 1)) * _GAP
            wide = (MAP_SIZE[0] / step[0]) / (MAP_SIZE[1] / step[1])
            columns = math.ceil(math.sqrt(len(corners) * wide))
            rows, cols = np.divmod(np.arange(len(corners)), columns)
            corners += (np.column_stack([cols, rows]) * step)[:, None]
        else:
            pairs = zip(self._scenes, corners, strict=True)
            corners = np.array([scene.to_review(own, self._near_x) for scene, own in pairs])
            corners *= (1, -1) / self._pixel
        every = np.concatenate([_parallelogram(own) for own in corners])
        zoom = (MAP_SIZE / np.ptp(every, axis=0)).min()
        middle = (every.min(0) + every.max(0)) / 2
        return np.asarray((corners - middle) * zoom + np.divide(MAP_SIZE, 2))

    def map_outlines(self) -> list[Floats]:
        return [_parallelogram(corners) for corners in self._map_corners]

    def map_place(self, shape: BaseGeometry) -> Floats:
        number = self._first_under(shape)
        scene, (origin, across, down) = self._scenes[number], self._map_corners[number]
        [middle] = scene.to_pixels(shapely.get_coordinates(shape.centroid))
        share_across, share_down = middle / scene.view.extent[2:]
        return np.asarray(origin + share_across * (across - origin) + share_down * (down - origin))

    @cached_property
    def map_picture(self) -> bytes | None:
        """None where it would take long to read."""
        with _reading_lock:  # With rasters of its own, it does not hold up the plots.
            scenes = copy.deepcopy([scene.view.scene for scene in self._scenes])
        views, pixels = [], _PIXELS_A_FILE * len(scenes)
        with gdal_settings():
            for scene, (origin, across, _) in zip(scenes, self._map_corners, strict=True):
                scale = min(1, math.dist(origin, across) / scene.width)
                with scene:
                    _, stored = scene.level_for(1 / scale)
                pixels += stored.width * stored.height
                if pixels > _MAP_PIXELS or scale < 1 / limits.REDUCTION:
                    return None
                views.append(View.to_look_at(scene, scale))
            canvas = Image.new("RGB", MAP_SIZE, _BACKGROUND)
            for view, corners in zip(views[::-1], self._map_corners[::-1], strict=True):
                _paste(canvas, _read(view, view.extent), corners)
        return _jpeg(canvas)


def drawn_boxes(design: Design) -> Shapes:
    left, bottom, right, top = np.array([draw.bounds for draw in design.draws]).T
    return np.asarray(shapely.box(left, bottom, right, top))


def _corners(rect: Rect) -> Floats:
    """The top left, the top right and the bottom left."""
    return np.array([rect[:2], (rect.right, rect.top), (rect.left, rect.bottom)], float)


def _parallelogram(corners: Floats) -> Floats:
    origin, across, down = corners
    return np.array([origin, across, across + down - origin, down])


def _read(view: View, rect: Rect) -> Image.Image:
    """Transparent where there is no ground."""
    [pixels] = view.read_windows([rect])
    picture = Image.fromarray(as_rgb(pixels.data))
    picture.putalpha(255 if pixels.valid is None else Image.fromarray(pixels.valid))
    return picture


def _paste(canvas: Image.Image, picture: Image.Image, corners: Floats) -> None:
    """Lay `picture` on the canvas so that its `_corners` fall on `corners`."""
    on_canvas = np.column_stack([corners, np.ones(3)])
    to_picture = np.linalg.solve(on_canvas, _corners(Rect(0, 0, *picture.size))).T.ravel()
    laid = picture.transform(canvas.size, Image.Transform.AFFINE, to_picture.tolist(), FILTER)
    canvas.paste(laid, mask=laid)


def _jpeg(picture: Image.Image) -> bytes:
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=_QUALITY, subsampling=0)
    return file.getvalue()
