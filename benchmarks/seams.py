"""How far the points of a real mosaic depend on the tile size."""

from itertools import combinations

import numpy as np
from common import arguments, print_table, real_crops, write_mosaic
from scipy.spatial import KDTree

import rscount

SIDE = 4096

args = arguments(__doc__).parse_args()
# Rolled, so that seams run through the crops and not along their borders.
crops = np.roll(real_crops(args.data, seed=1), (100, 100), (2, 3))
scene = write_mosaic(args.work / "seams.tif", crops, SIDE, SIDE)
points = {
    name: rscount.predict(scene, model="trees", tile_size=size).points[["col", "row"]].to_numpy()
    for name, size in {"256": 256, "512": 512, "one pass": SIDE}.items()
}


def compare(a: np.ndarray, b: np.ndarray) -> tuple[str, int]:
    """The share that agrees, and how many points of either stand twice for one of the other."""
    agreeing, doubled = [], 0
    for ours, theirs in ((a, b), (b, a)):
        distances, nearest = KDTree(theirs).query(ours)
        agreeing.append(np.mean(distances <= 0.5))
        doubled += np.count_nonzero(np.bincount(nearest[distances <= 4]) > 1)
    return f"{min(agreeing):.3%}", doubled


print_table(
    ("Tile sizes", "Points", "Within half a pixel", "Doubled"),
    (
        (
            f"{a} and {b}",
            f"{len(points[a]):,} and {len(points[b]):,}",
            *compare(points[a], points[b]),
        )
        for a, b in combinations(points, 2)
    ),
)
