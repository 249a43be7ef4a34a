"""One real mosaic, saved in the ways that users have it, against the clean file's points."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from common import CROP, TRANSFORM, arguments, crop_files, print_table, real_crops, write_mosaic
from rasterio import Affine
from resaving import UTM, Resaver
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import KDTree

import rscount

SIDE = 3072

args = arguments(__doc__).parse_args()
clean = write_mosaic(args.work / "clean.tif", real_crops(args.data, seed=2), SIDE, SIDE)
with rasterio.open(clean) as source:
    pixels = source.read()
mosaic = Resaver(pixels, TRANSFORM, args.work / "variant.tif")


def variants() -> Iterator[tuple[str, Path]]:
    yield "the clean file", clean
    yield "striped", mosaic.save(pixels)
    rasterio.shutil.copy(clean, args.work / "cog.tif", driver="COG")
    yield "COG", args.work / "cog.tif"
    yield "RGBA", mosaic.save(np.concatenate([pixels, np.full_like(pixels[:1], 255)]))
    yield "south-up", mosaic.save(pixels[:, ::-1], Affine(1, 0, 0, 0, -1, SIDE))
    for name, fill in (("black", 0), ("white", 255)):
        padded = np.pad(pixels, ((0, 0), (301, 150), (333, 410)), constant_values=fill)
        yield f"{name} collar, no nodata", mosaic.save(padded, Affine.translation(-333, -301))
    yield "uint16, 12 bits", mosaic.save(pixels.astype(np.uint16) * 16)
    yield "float, 0 to 1", mosaic.save(pixels.astype(np.float32) / 255)
    yield "EPSG:4326", mosaic.reprojected("EPSG:4326")
    yield "EPSG:3857", mosaic.reprojected("EPSG:3857")
    yield "US feet (EPSG:2229)", mosaic.reprojected("EPSG:2229")
    middle = Affine.translation(SIDE / 2, SIDE / 2)
    turned = middle * Affine.rotation(30) * Affine.translation(-2200, -2200)
    yield (
        "rotated 30°",
        mosaic.save(mosaic.warped(TRANSFORM * turned, 4400, 4400), turned, nodata=0),
    )


def count(path: Path) -> tuple[np.ndarray, float]:
    result = rscount.predict(path, model="trees")
    return result.points.to_crs(UTM).get_coordinates().to_numpy(), result.area_km2


def labelled_trees() -> np.ndarray:
    """The crops' own labels, on the mosaic's map."""
    across, trees = SIDE // CROP, []
    for place, crop in enumerate(crop_files(args.data, seed=2)[: across**2]):
        if (labels := args.data / "csv" / f"{crop.stem}.csv").exists():
            corner = np.array([place % across, place // across]) * CROP
            trees.append(np.loadtxt(labels, delimiter=",", skiprows=1, ndmin=2) + 0.5 + corner)
    return np.column_stack(TRANSFORM * tuple(np.vstack(trees).T))


def f_score(xy: np.ndarray, trees: np.ndarray) -> float:
    near = KDTree(xy).sparse_distance_matrix(KDTree(trees), 6).tocsr()
    return 2 * np.count_nonzero(maximum_bipartite_matching(near) >= 0) / (len(xy) + len(trees))


def rows() -> Iterator[tuple[object, ...]]:
    (reference, area), trees = count(clean), labelled_trees()
    for name, path in variants():
        xy, surveyed = count(path)
        metres, nearest = KDTree(reference).query(xy)
        shift = np.hypot(*np.median((xy - reference[nearest])[metres <= 3], 0))
        yield (
            name,
            f"{len(xy) / len(reference) - 1:+.1%}",
            f"{np.mean(metres < 0.001):.1%}",
            f"{np.mean(metres <= 3):.1%}",
            f"{f_score(xy, trees):.3f}",
            f"{shift:.2f} m",
            f"{surveyed / area - 1:+.2%}",
        )


print_table(
    (
        "Saved as",
        "Count",
        "Identical",
        "Within 3 m",
        "F against the labels",
        "Median shift",
        "Area",
    ),
    rows(),
)
