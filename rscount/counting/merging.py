"""Keeping once what two passes both found along a seam."""

from collections.abc import Iterable, Iterator

import numpy as np
import shapely
from numpy.typing import NDArray

from rscount.counting.decoding import DETECTION, HALO, INNER, Detections
from rscount.imagery.pixels import Floats


def merge(passes: Iterable[tuple[int, Detections]]) -> Iterator[Detections]:
    """The final points of numbered passes. Only those at a seam are held back to the end."""
    held, numbers = [np.empty(0, DETECTION)], [np.empty(0, np.int64)]
    for number, found in passes:
        inner = found["seam_role"] == INNER
        yield found[inner]
        held.append(found[~inner])
        numbers.append(np.full(len(held[-1]), number))
    points, pass_of = np.concatenate(held), np.concatenate(numbers)

    # Best first: an owned point before a halo point, then by score. The rest only fixes the order.
    is_halo = points["seam_role"] == HALO
    order = np.lexsort((*points["xy"].T, pass_of, -points["score"], is_halo))
    points, is_halo = points[order], is_halo[order]
    first = first_sighting(points["xy"], pass_of[order], points["reach"].astype(float))
    sightings = np.bincount(first, minlength=len(points))
    # Two passes that each place an object on the other's side have still found it.
    yield points[sightings > is_halo]


def first_sighting(
    xy: Floats, pass_of: NDArray[np.int64], reach: Floats | float
) -> NDArray[np.intp]:
    """For each point, the first one that is the same object, within the reach of either.

    Nearest pairs are joined first, and two points of one pass are never the same object.
    """
    first = np.arange(len(xy))
    if not len(xy) or pass_of.min() == pass_of.max():
        return first
    geometries = np.asarray(shapely.points(xy))
    a, b = shapely.STRtree(geometries).query(geometries, "dwithin", reach)
    across_passes = pass_of[a] != pass_of[b]
    a, b = np.unique(np.sort([a[across_passes], b[across_passes]], axis=0), axis=1)
    order = np.lexsort((b, a, np.hypot(*(xy[a] - xy[b]).T)))

    leader, passes = first.tolist(), pass_of.tolist()
    members: dict[int, list[int]] = {}
    for i, j in zip(a[order].tolist(), b[order].tolist(), strict=True):
        keep, join = sorted((leader[i], leader[j]))
        joined = members.get(keep, [keep]) + members.get(join, [join])
        if len({passes[point] for point in joined}) == len(joined):
            members[keep] = joined
            for point in members.pop(join, [join]):
                leader[point] = keep
    return np.array(leader)
