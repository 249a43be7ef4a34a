"""Objects as positions, sizes and classes, and the features of a layer as such objects."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray
from shapely.geometry.base import BaseGeometry

from rscount.imagery.pixels import Floats, Mask
from rscount.imagery.scene import Scene
from rscount.imagery.shapes import areas_of
from rscount.support.class_names import UNNAMED
from rscount.vector.layers import VectorLayer

CLASS_FIELDS = ("class", "classname", "label", "category")
_PREDICTION_FIELDS = {"score", "scene", "col", "row"}


class Objects(NamedTuple):
    xy: Floats
    """N×2 pixels, where the top-left pixel's centre is 0.5, 0.5."""
    classes: NDArray[np.str_]
    sizes: Floats
    """The side in pixels of a square of each object's area; NaN for a bare point."""
    outlines: NDArray[Any]
    """The box or polygon of each object, in the same pixels and uncut; None for a bare point."""

    @property
    def total(self) -> int:
        return len(self.xy)

    def take(self, which: Any) -> Objects:
        return Objects(*(column[which] for column in self))

    def class_numbers(self, classes: Sequence[str]) -> NDArray[np.intp]:
        numbers = {name: number for number, name in enumerate(classes)}
        return np.array([numbers[name] for name in self.classes.tolist()], np.intp)

    def are_within(self, scene: Scene) -> Mask:
        """Which points are in the frame of `scene` or on its edge."""
        return np.asarray(((self.xy >= 0) & (self.xy <= (scene.width, scene.height))).all(1))

    def moved(self, move: Callable[[Floats], Floats]) -> Objects:
        """These objects in other coordinates, which `move` gives for N×2 of the present ones."""
        if np.isnan(self.sizes).all():  # Bare points.
            return self._replace(xy=move(self.xy))
        outlines = shapely.transform(self.outlines, move)
        sizes = np.where(shapely.is_missing(outlines), self.sizes, np.sqrt(shapely.area(outlines)))
        return Objects(move(self.xy), self.classes, sizes, outlines)

    @classmethod
    def at(cls, xy: ArrayLike = (), classes: ArrayLike = UNNAMED) -> Objects:
        """Bare points."""
        points = np.asarray(xy, float).reshape(-1, 2)
        names = np.broadcast_to(np.asarray(classes, str), len(points))
        return cls(points, names, np.full(len(points), np.nan), np.full(len(points), None))

    @classmethod
    def outlined(cls, xy: ArrayLike, classes: ArrayLike, shapes: NDArray[Any]) -> Objects:
        """Points with their shapes. A box or polygon with no area has size 0 and no outline."""
        areas = np.where(shapely.get_dimensions(shapes) == 2, shapely.area(shapes), np.nan)
        outlines = shapes.copy()
        outlines[~(areas > 0)] = None
        return cls.at(xy, classes)._replace(sizes=np.sqrt(areas), outlines=outlines)

    @classmethod
    def in_boxes(cls, boxes: ArrayLike, classes: ArrayLike) -> Objects:
        """From N×4 left, top, right and bottom."""
        edges = np.asarray(boxes, float).reshape(-1, 4)
        centres = (edges[:, :2] + edges[:, 2:]) / 2
        return cls.outlined(centres, classes, np.asarray(shapely.box(*edges.T)))

    @classmethod
    def in_shapes(
        cls, shapes: Sequence[BaseGeometry] | NDArray[Any], classes: ArrayLike
    ) -> Objects:
        """One point for each shape: its centroid where that is inside, as it is not in an L."""
        given = np.asarray(shapes, object)
        valid = shapely.make_valid(given)
        points = shapely.centroid(valid)
        astray = ~shapely.intersects(valid, points)
        points[astray] = shapely.point_on_surface(valid[astray])
        is_mixed = shapely.get_type_id(valid) == shapely.GeometryType.GEOMETRYCOLLECTION
        for index in np.flatnonzero(is_mixed):  # Repairing a polygon can leave lines beside it.
            valid[index] = areas_of(valid[index])
        outlines = np.where(shapely.area(valid) > 0, valid, given)
        return cls.outlined(shapely.get_coordinates(points), classes, outlines)

    @classmethod
    def joined(cls, parts: Iterable[Objects]) -> Objects:
        return cls(*map(np.concatenate, zip(cls.at(), *parts, strict=True)))


def plain_name(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return "".join(filter(str.isalnum, name.lower()))


def are_predictions(fields: Collection[str]) -> bool:
    """Whether these are the fields that `predict` gives its points."""
    return set(map(plain_name, fields)) >= _PREDICTION_FIELDS


def layer_objects(layer: VectorLayer) -> Objects:
    """In the layer's own coordinates."""
    columns = {plain_name(name): name for name in layer.table.column_names}
    field = next((columns[name] for name in CLASS_FIELDS if name in columns), None)
    if field is None:
        names = np.full(len(layer.geometries), UNNAMED)
    else:
        names = np.array([_class_name(value) for value in layer.table[field].to_pylist()], str)
    return feature_objects(layer.geometries, names)[0]


def feature_objects(
    shapes: NDArray[Any], names: NDArray[np.str_]
) -> tuple[Objects, NDArray[np.intp]]:
    """The objects of features with these shapes and classes, and the feature that each is from.

    Each point of a multipoint is an object; all the parts of a multipolygon are one.
    """
    is_drawn = ~is_blank(shapes)
    is_point = shapely.get_dimensions(shapes) == 0
    dotted, outlined = np.flatnonzero(is_drawn & is_point), np.flatnonzero(is_drawn & ~is_point)
    xy, owners = shapely.get_coordinates(shapes[dotted], return_index=True)
    objects = Objects.at(xy, names[dotted[owners]])
    if len(outlined):
        objects = Objects.joined([objects, Objects.in_shapes(shapes[outlined], names[outlined])])
    return objects, np.concatenate([dotted[owners], outlined])


def is_blank(shapes: NDArray[Any]) -> Mask:
    return np.asarray(shapely.is_missing(shapes) | shapely.is_empty(shapes))


def _class_name(value: object) -> str:
    return (
        f"{value:g}" if isinstance(value, float) else str(UNNAMED if value in (None, "") else value)
    )
