"""Which ground is labelled, and which labels are on ground."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from shapely.geometry.base import BaseGeometry

from rscount.datasets.types import LabelledImage
from rscount.imagery.pixels import Floats, Mask, Rect
from rscount.imagery.scene import Scene
from rscount.imagery.shapes import areas_of, carry_points, carry_shape, contacts
from rscount.imagery.view import View

_WIDEST_GAP = 3
"""In median distances to a label's neighbours. A wider gap may be unlabelled ground."""
_CELL = 1024


def adjoining_groups(images: Sequence[LabelledImage]) -> list[list[LabelledImage]]:
    """The images in sets that overlap or touch on the ground."""
    pairs = np.array([c[:2] for c in contacts([i.scene.georeference for i in images])], int)
    rows, cols = pairs.reshape(-1, 2).T
    links = coo_array((np.ones(len(rows)), (rows, cols)), shape=(len(images), len(images)))
    groups = defaultdict(list)
    for image, group in zip(images, connected_components(links, directed=False)[1], strict=True):
        groups[group].append(image)
    return list(groups.values())


def group_points(group: Sequence[LabelledImage]) -> Floats:
    """All of a group's labels, in the pixels of its first image."""
    frame = group[0].scene.georeference
    parts = [carry_points(image.objects.xy, image.scene.georeference, frame) for image in group]
    return np.unique(np.vstack(parts).round(3), axis=0)  # Overlapping images share labels.


def group_within(group: Sequence[LabelledImage], shape: BaseGeometry) -> list[LabelledImage]:
    """The parts of a group's images inside a shape in the pixels of its first image."""
    frame = group[0].scene.georeference
    parts = (image.within(carry_shape(shape, frame, image.scene.georeference)) for image in group)
    return [part for part in parts if part is not None]


def nearest_distances(xy: Floats) -> Floats:
    return np.asarray(KDTree(xy).query(xy, 2)[0])[:, 1] if len(xy) > 1 else np.empty(0)


def labelled_parts(images: Sequence[LabelledImage]) -> list[LabelledImage]:
    """The images cut down to the ground that their labels span."""
    groups = adjoining_groups(images)
    points = [group_points(group) for group in groups]
    distances = np.concatenate([nearest_distances(xy) for xy in points])
    if not len(distances):  # One label an image says nothing of where labelling stopped.
        return [image for image in images if image.objects.total]
    spacing = float(np.median(distances))
    spans = (
        (group, _span(xy, spacing)) for group, xy in zip(groups, points, strict=True) if len(xy)
    )
    return [part for group, span in spans for part in group_within(group, span)]


def _span(xy: Floats, spacing: float) -> BaseGeometry:
    """The triangles between neighbouring labels, with a rim of half the spacing."""
    triangles = shapely.get_parts(shapely.delaunay_triangles(shapely.multipoints(xy)))
    corners = shapely.get_coordinates(triangles).reshape(-1, 4, 2)
    sides = np.linalg.norm(np.diff(corners, axis=1), axis=2)
    # A few far-flung labels must not set their own standard.
    usual = min(float(np.median(sides)), 3 * spacing) if len(sides) else 0
    plots = areas_of(shapely.coverage_union_all(triangles[sides.max(1) <= _WIDEST_GAP * usual]))
    # Whoever labelled all round a clearing saw that it was empty.
    filled = shapely.union_all(
        shapely.make_valid([shapely.Polygon(p.exterior) for p in plots.geoms])
    )
    shapely.prepare(filled)
    strays = np.asarray(shapely.points(xy[~shapely.intersects_xy(filled, xy)]))
    return shapely.union_all(shapely.buffer([filled, *strays], spacing / 2, quad_segs=3))


def is_whole_chip(scene: Scene) -> bool:
    """Whether a scene is small enough to read at once, and has no nodata."""
    if max(scene.width, scene.height) > _CELL:
        return False
    view = View.to_look_at(scene)
    [(_, valid)] = view.read_windows([view.extent])
    return valid is None


def on_ground(image: LabelledImage) -> Mask:
    """Which of an image's labels are not over nodata. Only the labelled cells are read."""
    view = View.to_look_at(image.scene)
    last = np.subtract(view.extent[2:], 1)
    pixels = view.from_scene(image.objects.xy).clip(0, last).astype(int)
    cells, cell_of = np.unique(pixels[:, ::-1] // _CELL, axis=0, return_inverse=True)
    windows = [
        Rect(col * _CELL, row * _CELL, (col + 1) * _CELL, (row + 1) * _CELL).clipped(view.extent)
        for row, col in cells.tolist()
    ]
    kept = np.ones(len(pixels), bool)
    for cell, (_, valid) in enumerate(view.read_windows(windows)):
        if valid is not None:
            own = cell_of.ravel() == cell
            cols, rows = (pixels[own] - windows[cell][:2]).T
            kept[own] = valid[rows, cols]
    return kept
