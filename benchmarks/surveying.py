"""The cost of zones, density and reviews on ragged nodata, and their memory at many points."""

import resource
from collections.abc import Iterator
from pathlib import Path

import geopandas
import numpy as np
import rasterio
import shapely
from common import RSCOUNT, arguments, measure, predicting, print_table, real_crops, write_mosaic

from rscount.vector.point_table import PointTable
from rscount.vector.point_writing import ENDINGS, write_points

SIDES = 2048, 6476, 20_480
"""Each has ten times the pixels of the one before."""
ZONES_A_SIDE = 10
POINTS_A_WRITE = 100_000


def processor_seconds(*command: object) -> float:
    """Unlike the wall time, this holds on a busy machine."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    measure(*command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def ragged_crops(crops: np.ndarray) -> Iterator[tuple[str, np.ndarray, dict[str, int]]]:
    """Each kind's name, its crops, and how it is saved."""
    crushed = ((crops.astype(np.float32) - 70) * 1.5).clip(0, 255).astype(np.uint8)
    yield "shadows", crushed, {"nodata": 0}
    flooded = crops.copy()
    noise = np.random.default_rng(0).normal(0.8, 1.5, flooded[::4, :1].shape)
    flooded[::4] = noise.clip(0).round()
    yield "water", flooded, {}


def write_zones(scene: Path) -> Path:
    """A grid over the scene, in longitude and latitude, so that no edge follows the pixels."""
    with rasterio.open(scene) as raster:
        (left, bottom, right, top), crs = raster.bounds, raster.crs
    xs, ys = np.linspace(left, right, ZONES_A_SIDE + 1), np.linspace(bottom, top, ZONES_A_SIDE + 1)
    boxes = shapely.box(xs[:-1, None], ys[:-1], xs[1:, None], ys[1:])
    path = scene.with_suffix(".zones.gpkg")
    geopandas.GeoSeries(np.ravel(boxes), crs=crs).to_crs("EPSG:4326").to_file(path)
    return path


def reviewing(scene: Path, points: Path) -> tuple[object, ...]:
    output = points.with_name("review.gpkg")
    return *RSCOUNT, "review", scene, points, "-o", output, "--overwrite", "--json", "-q"


def ragged_rows(crops: np.ndarray, work: Path, sides: list[int]) -> Iterator[list[str]]:
    for kind, pixels, options in ragged_crops(crops):
        for side in sides:
            scene = write_mosaic(work / f"{kind}-{side}.tif", pixels, side, side, **options)
            points = work / "points.geojson"
            plain = predicting(scene, points)
            count = processor_seconds(*plain)
            others = [
                processor_seconds(*plain, "--density", work / "density.tif"),
                processor_seconds(*plain, "--zones", write_zones(scene)),
                processor_seconds(*reviewing(scene, points)),
            ]
            yield [kind, f"{side:,}²", f"{count:.1f}", *(f"{own / count:.2f}×" for own in others)]


def scattered_points(scene: Path, total: int) -> PointTable:
    rng = np.random.default_rng(0)
    with rasterio.open(scene) as raster:
        table = PointTable(["tree"], [scene.name], raster.crs.to_wkt())
        for first in range(0, total, POINTS_A_WRITE):
            pixels = rng.random((min(POINTS_A_WRITE, total - first), 2)) * raster.shape[::-1]
            # In bands from top to bottom, much as a count writes them.
            pixels[:, 1] = (first * raster.height + pixels[:, 1] * len(pixels)) / total
            pixels = pixels[pixels[:, 0].argsort()]
            xy = np.column_stack(raster.transform * pixels.T)
            table.append(0, xy, pixels, rng.random(len(xy)), 0)
    return table


def memory_rows(scene: Path, total: int, endings: list[str]) -> Iterator[list[str]]:
    table, zones = scattered_points(scene, total), write_zones(scene)
    for ending in endings:
        points = scene.with_name(f"many{ending}")
        write_points(table, points, points)
        summarizing = "summarize", points, "--zones", zones, "--scene", scene, "--json", "-q"
        runs = measure(*RSCOUNT, *summarizing), measure(*reviewing(scene, points))
        yield [ending, *(f"{run.megabytes:.0f} MB, {run.seconds:.0f} s" for run in runs)]
        for part in scene.parent.glob("many.*"):
            part.unlink()


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--sides", type=int, nargs="*", default=SIDES)
    parser.add_argument("--points", type=int, default=5_000_000)
    parser.add_argument("--formats", nargs="*", default=ENDINGS)
    options = parser.parse_args()
    crops = real_crops(options.data)

    header = "Nodata", "Pixels", "Count, CPU s", "`--density`", "`--zones`", "`review`"
    print_table(header, ragged_rows(crops, options.work, options.sides))
    scene = write_mosaic(options.work / f"clean-{SIDES[1]}.tif", crops, SIDES[1], SIDES[1])
    header_of_memory = f"{options.points:,} points", "`summarize`", "`review`"
    print_table(header_of_memory, memory_rows(scene, options.points, options.formats))


if __name__ == "__main__":
    main()
