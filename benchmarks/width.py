"""Time rscount on the other layouts, formats and jobs that users bring."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator

import geopandas
import numpy as np
import shapely
from common import (
    RSCOUNT,
    TRANSFORM,
    arguments,
    measure,
    predicting,
    print_table,
    reading,
    real_crops,
    take_turns,
    write_mosaic,
)
from rasterio import Affine

import rscount
from rscount.vector.point_writing import ENDINGS

Row = tuple[object, ...]
SIDE, CHIPS = 8192, 2000


def layouts() -> Iterator[Row]:
    yield "Layout, 8,192²", "Seconds", "Floor", "Against tiled, less the floors' difference"
    degrees = Affine(0.6 / 92_000, 0, -117.7, 0, -0.6 / 110_900, 34.1)
    variants = {
        "tiled, DEFLATE": (crops, {}),
        "striped": (crops, {"tiled": False}),
        "LZW": (crops, {"compress": "lzw"}),
        "band by band": (crops, {"interleave": "band"}),
        "uint16": (crops.astype(np.uint16) * 16, {"photometric": "RGB"}),
        "four bands": (crops[:, [0, 1, 2, 1]], {"photometric": "RGB"}),
        "EPSG:4326": (crops, {"crs": "EPSG:4326", "transform": degrees}),
        "EPSG:4326, square in degrees": (
            crops,
            {"crs": "EPSG:4326", "transform": degrees * Affine.scale(0.83, 1)},
        ),
        "JPEG": (crops, {"compress": "jpeg", "photometric": "ycbcr"}),
        "5 cm": (crops, {"transform": TRANSFORM * Affine.scale(1 / 12)}),
    }
    commands = {}
    for number, (name, (pixels, options)) in enumerate(variants.items()):
        scene = write_mosaic(args.work / f"layout-{number}.tif", pixels, SIDE, SIDE, **options)
        commands |= {(name, "count"): predicting(scene, points), (name, "read"): reading(scene)}
    seconds = {key: each.seconds for key, each in take_turns(commands, args.rounds).items()}
    tiled, tiled_floor = seconds["tiled, DEFLATE", "count"], seconds["tiled, DEFLATE", "read"]
    for name in variants:
        count, floor = seconds[name, "count"], seconds[name, "read"]
        yield name, f"{count:.2f}", f"{floor:.2f}", f"{(count - floor + tiled_floor) / tiled:.2f}×"


def formats() -> Iterator[Row]:
    yield "Output", "Points", "Seconds", "Against no output", "Peak MB"
    scene = write_mosaic(args.work / "million.tif", crops, 32768, 36864, compress=None)
    zones, report = args.work / "zones.gpkg", args.work / "report.html"
    left, top = (np.mgrid[:200, :250].reshape(2, -1).T * (32768 / 200, 36864 / 250)).T
    corners = *(TRANSFORM * (left, top)), *(TRANSFORM * (left + 32768 / 200, top + 36864 / 250))
    geopandas.GeoSeries(shapely.box(*corners), crs=32611).to_file(zones)
    bare, tally = predicting(scene, None), ("--zones", zones, "--zones-out", points)
    commands = {"none": bare} | {e: predicting(scene, args.work / f"million{e}") for e in ENDINGS}
    commands["50,000 zones"] = (*bare, *tally, "--overwrite")
    commands["a report"] = (*bare, "--report", report, "--overwrite")
    taken = take_turns(commands, 1)
    tallied = json.loads(taken["50,000 zones"].output)
    print(f"The zones sum to {sum(zone['count'] for zone in tallied['zones']):,}.", file=sys.stderr)
    print(f"The report has {report.stat().st_size / 1e6:.2f} MB.", file=sys.stderr)
    for name, each in taken.items():
        count, ratio = json.loads(each.output)["count"], each.seconds / taken["none"].seconds
        yield name, f"{count:,}", f"{each.seconds:.1f}", f"{ratio:.2f}×", f"{each.megabytes:.0f}"


def jobs() -> Iterator[Row]:
    yield "Job", "Time"
    chips = [
        write_mosaic(
            args.work / "chips" / f"{number:04}.tif",
            crops[number % len(crops)][None],
            256,
            256,
            transform=TRANSFORM * Affine.translation(number % 50 * 256, number // 50 * 256),
        )
        for number in range(CHIPS)
    ]
    commands = {
        "`predict` on 2,000 adjoining chips of 256²": predicting(chips[0].parent, points),
        "`info` on urban-trees, 474 images": (*RSCOUNT, "info", args.data),
        "`evaluate` on all of it": (*RSCOUNT, "evaluate", "--data", args.data, "--split", "all"),
    }
    for name, each in take_turns(commands, 1).items():
        yield name, f"{each.seconds:.1f} s"
    rscount.predict(chips[0], model="trees")
    started = time.perf_counter()
    for chip in chips[:200]:
        rscount.predict(chip, model="trees")
    yield "`rscount.predict` in a loop, a chip", f"{(time.perf_counter() - started) * 5:.1f} ms"


def cluster() -> Iterator[Row]:
    yield "16,384² on", "Seconds", "Points", "Of the local rate"
    scene = write_mosaic(args.work / "mosaic-16384.tif", crops, 16384, 16384)
    file, dask = args.work / "scheduler.json", (sys.executable, "-m", "dask")
    common = ("--host", "127.0.0.1", "--scheduler-file", file, "--no-dashboard")
    local = ("--dashboard-address", "127.0.0.1:0")
    worker = (*dask, "worker", *common, *local, "--nthreads", "1", "--no-nanny")
    file.unlink(missing_ok=True)
    processes = [
        subprocess.Popen(command, stderr=subprocess.DEVNULL)
        for command in ((*dask, "scheduler", *common, *local, "--port", "0"), worker, worker)
    ]
    try:
        time.sleep(6)
        remote = *predicting(scene, points), "--scheduler", json.loads(file.read_text())["address"]
        measure(*remote)  # The workers import rscount.
        commands = {
            "two local threads": predicting(scene, points),
            "two one-thread workers": remote,
        }
        taken = take_turns(commands, args.rounds)
    finally:
        for process in processes:
            process.kill()
    for name, each in taken.items():
        count, share = json.loads(each.output)["count"], taken["two local threads"].seconds
        yield name, f"{each.seconds:.2f}", f"{count:,}", f"{share / each.seconds:.0%}"


def avx2() -> Iterator[Row]:
    yield "int8 kernels", "Points", "Seconds"
    scene = write_mosaic(args.work / "layout-0.tif", crops, SIDE, SIDE)
    for limit in ("ALL", "AVX2"):
        each = measure("env", f"ONEDNN_MAX_CPU_ISA={limit}", *predicting(scene, None))
        yield limit, f"{json.loads(each.output)['count']:,}", f"{each.seconds:.2f}"


parts = {part.__name__: part for part in (layouts, formats, jobs, cluster, avx2)}
parser = arguments(__doc__)
parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
parser.add_argument("--rounds", type=int, default=3)
args = parser.parse_args()
os.environ["RSCOUNT_MODEL"] = "trees"
crops, points = real_crops(args.data), args.work / "points.geojson"
for name in args.parts:
    rows = parts[name]()
    print_table(next(rows), rows)
