"""Time and peak memory of `rscount predict` on huge and awkward scenes, and on a tenth of each."""

import json
from collections.abc import Iterator
from pathlib import Path
from xml.sax.saxutils import escape

import rasterio
from common import arguments, measure, predicting, print_table, real_crops, write_mosaic

UNIT = 4096

parser = arguments(__doc__)
parser.add_argument("--cases", nargs="+", default=["huge", "points", "striped", "fine"])
args = parser.parse_args()
crops = real_crops(args.data)
unit = write_mosaic(args.work / "unit.tif", crops, UNIT, UNIT)


def repeated(width: int, height: int, gsd: float = 0.6) -> Path:
    """A VRT of the unit mosaic, side by side."""
    places = [(x, y) for y in range(0, height, UNIT) for x in range(0, width, UNIT)]
    size = f'xSize="{UNIT}" ySize="{UNIT}"'
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{band}">'
        + "".join(
            f"<SimpleSource><SourceFilename>{escape(str(unit.resolve()))}</SourceFilename>"
            f'<SourceBand>{band}</SourceBand><SrcRect xOff="0" yOff="0" {size}/>'
            f'<DstRect xOff="{x}" yOff="{y}" {size}/></SimpleSource>'
            for x, y in places
        )
        + "</VRTRasterBand>"
        for band in (1, 2, 3)
    )
    path = args.work / f"repeated-{width}-{height}-{gsd}.vrt"
    path.write_text(
        f'<VRTDataset rasterXSize="{width}" rasterYSize="{height}"><SRS>EPSG:32611</SRS>'
        f"<GeoTransform>435000,{gsd},0,3778000,0,-{gsd}</GeoTransform>{bands}</VRTDataset>"
    )
    return path


def striped(width: int, height: int, gsd: float = 0.6) -> Path:
    path = args.work / f"striped-{width}-{height}-{gsd}.tif"
    transform = rasterio.Affine(gsd, 0, 435_000, 0, -gsd, 3_778_000)
    return write_mosaic(
        path, crops, width, height, tiled=False, zlevel=1, transform=transform, bigtiff="yes"
    )


def runs() -> Iterator[tuple[str, Path, str, list[str]]]:
    if "huge" in args.cases:
        for side in (31_623, 100_000):
            yield "VRT", repeated(side, side), "geojson", []
    if "points" in args.cases:  # A low threshold gives many points from few pixels.
        for height in (5_000, 50_000):
            yield "VRT, low threshold", repeated(20_000, height), "gpkg", ["--threshold", "0.0001"]
    if "striped" in args.cases:
        for width in (6_000, 60_000):
            yield "Striped", striped(width, 3072), "geojson", []
    if "fine" in args.cases:
        for width in (3_000, 30_000):
            yield "4 cm, striped, no overviews", striped(width, 16_000, 0.04), "geojson", []
        for side in (12_650, 40_000):
            yield "4 cm, VRT, no overviews", repeated(side, side, 0.04), "geojson", []


def rows() -> Iterator[tuple[object, ...]]:
    for name, scene, ending, options in runs():
        output = args.work / f"scale.{ending}"
        taken = measure(*predicting(scene, output), *options)
        output.unlink()
        with rasterio.open(scene) as raster:
            size = f"{raster.width:,} × {raster.height:,}"
        count = json.loads(taken.output)["count"]
        yield (
            name,
            size,
            f"{count:,} to .{ending}",
            f"{taken.seconds:.1f}",
            f"{taken.megabytes:.0f}",
        )


print_table(("Scene", "Pixels", "Points", "Seconds", "Peak MB"), rows())
